//! A command's declaration in the server's own form: key specs, and arguments for `COMMAND DOCS`.

use std::ffi::{CString, c_char, c_int};
use std::mem::zeroed;
use std::ptr::null;

use redis_module::raw::{self, RedisModuleCommandArg, RedisModuleCommandKeySpec as KeySpec};

use crate::server::admission::{READS, WRITES, server_asks_for_keys};
use crate::server::api::c_string;
use crate::server::command::{Access, Arg, ArgKind, Keys};

pub fn key_flags(access: Access) -> u32 {
    let write = raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE;
    match access {
        Access::Presence => raw::REDISMODULE_CMD_KEY_RO,
        Access::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
        Access::Write => write,
        Access::ReadWrite => write | raw::REDISMODULE_CMD_KEY_ACCESS,
    }
}

/// Builds a declaration's C form, and owns what that points to.
#[derive(Default)]
pub struct Kept {
    texts: Vec<CString>,
    args: Vec<Vec<RedisModuleCommandArg>>,
}

impl Kept {
    pub fn text(&mut self, text: &str) -> *const c_char {
        self.texts.push(c_string(text));
        self.texts.last().filter(|text| !text.is_empty()).map_or(null(), |text| text.as_ptr())
    }

    pub fn key_specs(&mut self, keys: Keys) -> Vec<KeySpec> {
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
        let after_keyword = |mut spec: KeySpec, keyword, from| {
            spec.begin_search_type =
                raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_KEYWORD;
            (spec.bs.keyword.keyword, spec.bs.keyword.startfrom) = (keyword, from);
            spec
        };
        let to_the_end = |mut spec: KeySpec| {
            spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
            (spec.fk.range.lastkey, spec.fk.range.keystep) = (-1, 1);
            spec
        };
        let (mut specs, asks) = (Vec::new(), server_asks_for_keys());
        match keys {
            Keys::None => {}
            Keys::First(access) => specs.push(first(access)),
            Keys::Every(access) => specs.push(to_the_end(first(access))),
            Keys::Pairs(access) => {
                let mut spec = to_the_end(first(access));
                spec.fk.range.keystep = 2;
                specs.push(spec);
            }
            Keys::Names => {
                specs.push(to_the_end(after_keyword(first(Access::Write), self.text(WRITES), 1)))
            }
            Keys::Counted(access, ..) => {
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
            Keys::Parsed(access, ..) => specs.push(first(access)),
        }
        if let Keys::Counted(_, options, _) | Keys::Parsed(_, options, _) = keys {
            if asks {
                for &(option, access) in options {
                    specs.push(after_keyword(parsed(access), self.text(option), 2));
                }
            } else {
                // These find the keys that `check_further_keys` appends.
                specs.push(after_keyword(first(Access::Read), self.text(READS), -4));
                specs.push(after_keyword(first(Access::ReadWrite), self.text(WRITES), -2));
            }
        }
        specs.push(empty);
        specs
    }

    pub fn args(&mut self, args: &[Arg]) -> *mut RedisModuleCommandArg {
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
