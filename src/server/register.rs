//! Tells the server about commands, and is the one way in from it to their handlers.

use std::ffi::{CString, c_char, c_int};
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use redis_module::raw::{self, RedisModuleCommandArg, RedisModuleCommandKeySpec as KeySpec};

use super::blocking::Turn;
use super::call::command_clock;
use super::guard::{c_string, contained, guarded};
use super::keycheck::server_asks_for_keys;
use super::{
    Access, Arg, ArgKind, Call, Command, Db, Keys, OK, Reply, Role, Server, Startup, Str, accepted,
};
use crate::error::Result;

/// A type rather than a value, so that each command gets an entry point with its handler built in.
pub trait CommandTable {
    const ALL: &'static [&'static Command];
}

type Entry = unsafe extern "C" fn(
    *mut raw::RedisModuleCtx,
    *mut *mut raw::RedisModuleString,
    c_int,
) -> c_int;

unsafe extern "C" fn enter<Table: CommandTable, const INDEX: usize>(
    ctx: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    let Some(&command) = Table::ALL.get(INDEX) else { return OK };
    // SAFETY: the server passes `argc` live strings, and `Str` is a transparent pointer to one.
    let args: &[Str] = unsafe { std::slice::from_raw_parts(argv.cast(), argc as usize) };
    if let Some(find) = command.keys.finder()
        && server_asks_for_keys()
        // SAFETY: the context is valid until we return.
        && unsafe { api!(RedisModule_IsKeysPositionRequest(ctx)) } != 0
    {
        contained(|| {
            find(args, &mut |position, access| {
                // SAFETY: as above.
                unsafe {
                    api!(RedisModule_KeyAtPosWithFlags(
                        ctx,
                        position as c_int,
                        key_flags(access) as c_int
                    ))
                };
            });
        });
        return OK;
    }
    // SAFETY: a command's context has a client, and is valid until we return.
    let (server, reply) = unsafe { (Server::new(ctx), Reply::new(ctx)) };
    let (db, micros, turn) = (Db::new(server), command_clock(), Turn::Newcomer);
    let mut call = Call { command, args, server, db, reply, micros, turn };
    if let Err(error) = guarded(|| (command.run)(&mut call)) {
        reply.error(&error);
    }
    if !call.db.woken.is_empty() {
        contained(|| call.wake());
    }
    OK
}

impl Startup {
    pub fn register_commands<Table: CommandTable>(&self) -> Result<()> {
        macro_rules! entries {
            ($($index:literal)*) => { [$(enter::<Table, $index> as Entry),*] };
        }
        let entries =
            entries!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27);
        self.note_cluster_mode();
        Table::ALL
            .iter()
            .enumerate()
            .try_for_each(|(index, command)| self.register_command(command, entries[index]))
    }

    fn register_command(&self, command: &Command, entry: Entry) -> Result<()> {
        let (flags, categories) = match command.role {
            Role::Read => ("readonly", "read"),
            Role::Write => ("write", "write"),
            Role::Store => ("write deny-oom", "write"),
            Role::Admin => ("admin allow-stale", "admin dangerous"),
        };
        let fast = command.complexity == "O(1)";
        let flag_if = |wanted, flag| if wanted { flag } else { "" };
        let parsed =
            flag_if(command.keys.finder().is_some() && server_asks_for_keys(), " getkeys-api");
        let flags = c_string(format_args!("{flags}{}{parsed}", flag_if(fast, " fast")));
        let (speed, blocking) =
            (if fast { "fast" } else { "slow" }, flag_if(command.can_wait(), " blocking"));
        let categories = c_string(format_args!("{categories} {speed}{blocking}"));

        let version = raw::RedisModuleCommandInfoVersion {
            version: 1,
            sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
            sizeof_keyspec: size_of::<KeySpec>(),
            sizeof_arg: size_of::<RedisModuleCommandArg>(),
        };
        let mut kept = Kept::default();
        let mut key_specs = kept.key_specs(command.keys);
        let info = raw::RedisModuleCommandInfo {
            version: &version,
            summary: kept.text(command.summary),
            complexity: kept.text(command.complexity),
            since: c"0.1.0".as_ptr(),
            history: null_mut(),
            tips: null(),
            arity: command.arity(),
            key_specs: key_specs.as_mut_ptr(),
            args: kept.args(command.args),
        };
        let (ctx, name, what) =
            (self.ctx, command.name.as_ptr(), format_args!("the command {:?}", command.name));
        // SAFETY: the context is the loading one. The server copies all that `info` points to,
        // which `kept`, `key_specs` and `version` keep alive until then.
        unsafe {
            accepted(
                api!(RedisModule_CreateCommand(ctx, name, Some(entry), flags.as_ptr(), 0, 0, 0)),
                what,
            )?;
            let created = api!(RedisModule_GetCommand(ctx, name));
            accepted(api!(RedisModule_SetCommandInfo(created, &info)), what)?;
            // Redis 7.0 cannot put a module's commands in ACL categories.
            { raw::RedisModule_SetCommandACLCategories }
                .map_or(Ok(()), |set| accepted(set(created, categories.as_ptr()), what))
        }
    }
}

fn key_flags(access: Access) -> u32 {
    let write = raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE;
    match access {
        Access::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
        Access::Write => write,
        Access::ReadWrite => write | raw::REDISMODULE_CMD_KEY_ACCESS,
    }
}

/// Builds a declaration's C form, and owns what that points to.
#[derive(Default)]
struct Kept {
    texts: Vec<CString>,
    args: Vec<Vec<RedisModuleCommandArg>>,
}

impl Kept {
    fn text(&mut self, text: &str) -> *const c_char {
        self.texts.push(c_string(text));
        self.texts.last().filter(|text| !text.is_empty()).map_or(null(), |text| text.as_ptr())
    }

    fn key_specs(&mut self, keys: Keys) -> Vec<KeySpec> {
        // SAFETY: a key spec is integers and pointers. All zero, it ends the list.
        let empty: KeySpec = unsafe { zeroed() };
        let first = |access| {
            let mut spec = KeySpec { flags: key_flags(access).into(), ..empty };
            spec.begin_search_type =
                raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
            spec.bs.index.pos = 1;
            spec
        };
        let parsed = |access| {
            let mut spec = first(access);
            // This flag is what makes the server ask the command instead.
            spec.flags |= u64::from(raw::REDISMODULE_CMD_KEY_VARIABLE_FLAGS);
            spec
        };
        let (mut specs, asks) = (Vec::new(), server_asks_for_keys());
        match keys {
            Keys::None => {}
            Keys::First(access) => specs.push(first(access)),
            Keys::Every(access) => {
                let mut spec = first(access);
                spec.find_keys_type =
                    raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
                (spec.fk.range.lastkey, spec.fk.range.keystep) = (-1, 1);
                specs.push(spec);
            }
            Keys::Counted(access, _) => {
                let mut spec = if asks { parsed(access) } else { first(access) };
                spec.find_keys_type =
                    raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_KEYNUM;
                (spec.fk.keynum.firstkey, spec.fk.keynum.keystep) = (1, 1);
                specs.push(spec);
                if !asks {
                    // Once more, in the only form by which every cluster routes.
                    let mut spec = first(access);
                    spec.bs.index.pos = 2;
                    specs.push(spec);
                }
            }
            Keys::Parsed(access, options, _) => {
                specs.push(first(access));
                for &(option, access) in options.iter().filter(|_| asks) {
                    let mut spec = parsed(access);
                    spec.begin_search_type =
                        raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_KEYWORD;
                    (spec.bs.keyword.keyword, spec.bs.keyword.startfrom) = (self.text(option), 2);
                    specs.push(spec);
                }
            }
        }
        specs.push(empty);
        specs
    }

    fn args(&mut self, args: &[Arg]) -> *mut RedisModuleCommandArg {
        // SAFETY: an argument is integers and pointers. All zero, it ends the list.
        let empty: RedisModuleCommandArg = unsafe { zeroed() };
        let mut list = Vec::new();
        for arg in args {
            let mut built = RedisModuleCommandArg { key_spec_index: -1, ..empty };
            (built.name, built.token) = (self.text(arg.name), self.text(arg.token));
            built.flags = (u32::from(arg.optional) * raw::REDISMODULE_CMD_ARG_OPTIONAL
                + u32::from(arg.multiple) * raw::REDISMODULE_CMD_ARG_MULTIPLE)
                as c_int;
            let kind = match arg.kind {
                ArgKind::Key(1..) if !server_asks_for_keys() => ArgKind::Text,
                kind => kind,
            };
            built.type_ = match kind {
                ArgKind::Key(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY,
                ArgKind::Text => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
                ArgKind::Integer => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
                ArgKind::Decimal => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE,
                ArgKind::Flag => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
                ArgKind::OneOf(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF,
                ArgKind::Block(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK,
            };
            match kind {
                ArgKind::Key(spec) => built.key_spec_index = spec.into(),
                ArgKind::OneOf(inner) | ArgKind::Block(inner) => built.subargs = self.args(inner),
                _ => {}
            }
            list.push(built);
        }
        list.push(empty);
        let start = list.as_mut_ptr();
        self.args.push(list);
        start
    }
}
