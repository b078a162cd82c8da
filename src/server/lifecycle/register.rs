//! Tells the server about commands, and is the one way in from it to their handlers.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use redis_module::raw::{self, RedisModuleCommandArg, RedisModuleCommandKeySpec as KeySpec};

use super::describe::{Kept, key_flags};
use crate::error::{Error, Result};
use crate::model::protect::Native;
use crate::model::turn::Turn;
use crate::server::admission::server_asks_for_keys;
use crate::server::api::{
    OK, Replies, Server, Startup, Str, accepted, c_string, command_clock, contained, guarded,
    rough_clock,
};
use crate::server::command::{Call, Command, Role};
use crate::server::waiting::waiters;

/// A type for each command, so that each gets an entry point with its handler built in.
pub trait Declared {
    const COMMAND: &'static Command;
}

pub struct Registered(&'static Command, Entry);

impl Registered {
    pub const fn of<D: Declared>() -> Self {
        Self(D::COMMAND, enter::<D>)
    }
}

/// Makes a `&[Registered]` of some commands.
macro_rules! command_table {
    ($($command:path),* $(,)?) => {
        &[$({
            struct It;
            impl $crate::server::Declared for It {
                const COMMAND: &'static $crate::server::Command = &$command;
            }
            $crate::server::Registered::of::<It>()
        }),*]
    };
}
pub(crate) use command_table;

type Entry = unsafe extern "C" fn(
    *mut raw::RedisModuleCtx,
    *mut *mut raw::RedisModuleString,
    c_int,
) -> c_int;

unsafe extern "C" fn enter<D: Declared>(
    ctx: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    let command = D::COMMAND;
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
    let (mut server, replies) = unsafe { (Server::new(ctx), Replies::new(ctx, false)) };
    server.written = (waiters() > 0).then(Vec::new);
    // A read's stand-in asks for the exact time only when its key is close to expiry.
    let rough = const { matches!(D::COMMAND.role, Role::Read) && D::COMMAND.is_internal() };
    let micros = if rough { rough_clock() } else { command_clock() };
    let (reply, turn) = (replies.writer(), Turn::Newcomer);
    let mut call = Call { command, args, server: &mut server, reply, micros, turn };
    if let Err(error) = guarded(|| (command.run)(&mut call)) {
        contained(|| replies.fail(&error));
    }
    if let Some(written) = server.written.take() {
        contained(|| server.wake(written, micros));
    }
    OK
}

impl Startup {
    pub fn register_commands(&self, table: &[Registered]) -> Result<()> {
        self.prepare_key_checks();
        table
            .iter()
            .try_for_each(|Registered(command, entry)| self.register_command(command, *entry))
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
            (if fast { "fast" } else { "slow" }, flag_if(command.syntax.can_wait(), " blocking"));
        let stands_in_for =
            command.name.to_bytes().strip_prefix(b"cguard._").and_then(Native::named);
        let categories = match stands_in_for {
            Some(native) => c_string(native.acl_categories()),
            None => c_string(format_args!("{categories} {speed}{blocking}")),
        };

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
            arity: command.syntax.arity(),
            key_specs: key_specs.as_mut_ptr(),
            args: kept.args(command.syntax.args),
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
            if created.is_null() {
                return Err(Error::new(format_args!("the server has lost {what}")));
            }
            accepted(api!(RedisModule_SetCommandInfo(created, &info)), what)?;
            // Redis 7.0 cannot put a module's commands in ACL categories.
            { raw::RedisModule_SetCommandACLCategories }
                .map_or(Ok(()), |set| accepted(set(created, categories.as_ptr()), what))
        }
    }
}
