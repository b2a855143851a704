//! The few messages and fields of etcd's v3 API that the benchmark uses.

use prost::Message;

/// A [`Compare`]'s target: the revision that created the key, 0 if there is no such key.
pub const CREATE_REVISION: i32 = 1;

#[derive(Message)]
pub struct Header {
    #[prost(int64, tag = 3)]
    pub revision: i64,
}

#[derive(Message)]
pub struct LeaseGrantRequest {
    #[prost(int64, tag = 1)]
    pub ttl: i64,
}

#[derive(Message)]
pub struct LeaseKeepAliveRequest {
    #[prost(int64, tag = 1)]
    pub id: i64,
}

/// The reply to a grant, and to a keep-alive.
#[derive(Message)]
pub struct LeaseResponse {
    #[prost(int64, tag = 2)]
    pub id: i64,
    #[prost(int64, tag = 3)]
    pub ttl: i64,
}

#[derive(Message)]
pub struct LockRequest {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(int64, tag = 2)]
    pub lease: i64,
}

#[derive(Message)]
pub struct UnlockRequest {
    #[prost(string, tag = 1)]
    pub key: String,
}

/// The reply to a lock, and without `key` to an unlock.
#[derive(Message)]
pub struct LockResponse {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(string, tag = 2)]
    pub key: String,
}

#[derive(Message)]
pub struct TxnRequest {
    #[prost(message, required, tag = 1)]
    pub compare: Compare,
    #[prost(message, required, tag = 2)]
    pub success: RequestOp,
}

/// A test for equality.
#[derive(Message)]
pub struct Compare {
    #[prost(int32, tag = 2)]
    pub target: i32,
    #[prost(string, tag = 3)]
    pub key: String,
    #[prost(int64, required, tag = 5)]
    pub create_revision: i64,
}

#[derive(Message)]
pub struct RequestOp {
    #[prost(message, required, tag = 2)]
    pub put: PutRequest,
}

#[derive(Message)]
pub struct PutRequest {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(int64, tag = 3)]
    pub lease: i64,
}

#[derive(Message)]
pub struct TxnResponse {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(bool, tag = 2)]
    pub succeeded: bool,
}
