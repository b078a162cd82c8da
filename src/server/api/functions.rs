//! The functions of the module API that the module calls.
//!
//! `api!` reaches only those that are listed here, and a server that lacks one is refused at load.
//! The few that only newer servers have are called through their `Option`.

use std::ffi::CStr;

/// Calls a function that every supported server has.
macro_rules! api {
    ($function:ident($($argument:expr),* $(,)?)) => {
        ({ $crate::server::api::functions::$function }.expect(stringify!($function)))($($argument),*)
    };
}

macro_rules! required {
    ($($function:ident)*) => {
        pub use redis_module::raw::{$($function),*};

        /// Names the first function that this server lacks. It allocates nothing.
        pub fn complaint() -> Option<&'static CStr> {
            // SAFETY: the pointers are written only while the module loads, on this thread.
            $(if unsafe { $function }.is_none() {
                let text = concat!("needs ", stringify!($function), ", which this server lacks\0");
                return CStr::from_bytes_with_nul(text.as_bytes()).ok();
            })*
            None
        }
    };
}

required! {
    RedisModule_ACLCheckCommandPermissions
    RedisModule_AvoidReplicaTraffic
    RedisModule_BlockClient
    RedisModule_Call
    RedisModule_CallReplyArrayElement
    RedisModule_CallReplyInteger
    RedisModule_CallReplyStringPtr
    RedisModule_CallReplyType
    RedisModule_CloseKey
    RedisModule_CommandFilterArgGet
    RedisModule_CommandFilterArgReplace
    RedisModule_CommandFilterArgsCount
    RedisModule_CreateCommand
    RedisModule_CreateDataType
    RedisModule_CreateString
    RedisModule_CreateTimer
    RedisModule_DefragAlloc
    RedisModule_DigestAddStringBuffer
    RedisModule_DigestEndSequence
    RedisModule_EmitAOF
    RedisModule_Free
    RedisModule_FreeCallReply
    RedisModule_FreeModuleUser
    RedisModule_FreeServerInfo
    RedisModule_FreeString
    RedisModule_FreeThreadSafeContext
    RedisModule_GetAbsExpire
    RedisModule_GetApi
    RedisModule_GetBlockedClientPrivateData
    RedisModule_GetClientId
    RedisModule_GetClientUserNameById
    RedisModule_GetCommand
    RedisModule_GetContextFlags
    RedisModule_GetDbIdFromIO
    RedisModule_GetDbIdFromOptCtx
    RedisModule_GetDetachedThreadSafeContext
    RedisModule_GetKeyNameFromIO
    RedisModule_GetKeyNameFromOptCtx
    RedisModule_GetLFU
    RedisModule_GetModuleUserFromUserName
    RedisModule_GetSelectedDb
    RedisModule_GetServerInfo
    RedisModule_GetServerVersion
    RedisModule_GetThreadSafeContext
    RedisModule_GetToDbIdFromOptCtx
    RedisModule_GetToKeyNameFromOptCtx
    RedisModule_GetUsedMemoryRatio
    RedisModule_HoldString
    RedisModule_InfoAddFieldULongLong
    RedisModule_InfoAddSection
    RedisModule_IsKeysPositionRequest
    RedisModule_KeyAtPosWithFlags
    RedisModule_KeyType
    RedisModule_LoadConfigs
    RedisModule_LoadStringBuffer
    RedisModule_Log
    RedisModule_MallocSize
    RedisModule_MallocSizeString
    RedisModule_ModuleTypeGetType
    RedisModule_ModuleTypeGetValue
    RedisModule_ModuleTypeReplaceValue
    RedisModule_ModuleTypeSetValue
    RedisModule_NotifyKeyspaceEvent
    RedisModule_OpenKey
    RedisModule_RegisterBoolConfig
    RedisModule_RegisterCommandFilter
    RedisModule_RegisterInfoFunc
    RedisModule_RegisterNumericConfig
    RedisModule_RegisterStringConfig
    RedisModule_Replicate
    RedisModule_ReplicateVerbatim
    RedisModule_ReplyWithArray
    RedisModule_ReplyWithCallReply
    RedisModule_ReplyWithError
    RedisModule_ReplyWithLongLong
    RedisModule_ReplyWithMap
    RedisModule_ReplyWithNull
    RedisModule_ReplyWithSimpleString
    RedisModule_ReplyWithString
    RedisModule_ReplyWithStringBuffer
    RedisModule_SaveStringBuffer
    RedisModule_Scan
    RedisModule_ScanCursorCreate
    RedisModule_ScanCursorDestroy
    RedisModule_SelectDb
    RedisModule_ServerInfoGetFieldC
    RedisModule_SetAbsExpire
    RedisModule_SetCommandInfo
    RedisModule_SetDisconnectCallback
    RedisModule_SetLFU
    RedisModule_SetModuleOptions
    RedisModule_SignalModifiedKey
    RedisModule_StopTimer
    RedisModule_StringDMA
    RedisModule_StringPtrLen
    RedisModule_StringSet
    RedisModule_StringTruncate
    RedisModule_SubscribeToServerEvent
    RedisModule_TryAlloc
    RedisModule_UnblockClient
    RedisModule_UnlinkKey
    RedisModule_UnregisterCommandFilter
    RedisModule_ValueLength
}
