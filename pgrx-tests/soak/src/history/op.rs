//! The kinds of operation.

use strum::{Display, EnumIter};

/// One transaction of a client, or one order to an application.
#[derive(Clone, Copy, Debug, Display, EnumIter, PartialEq, Eq)]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    TryAcquire,
    Acquire,
    AcquireShared,
    AcquirePermit,
    AcquireKeepAlive,
    AcquireAll,
    AcquireAny,
    AcquirePath,
    AcquireWeight,
    /// Changing the mode of the caller's hold.
    Convert,
    RaiseLimit,
    LowerLimit,
    Balance,
    CallLock,
    Request,
    Await,
    /// `beehive_attend` by a node that waits.
    AttendRequest,
    /// `beehive_attend` by a node that holds.
    AttendHold,
    JobStart,
    /// Acquiring a lock that the caller holds, with the default `if_held`.
    Reacquire,
    /// Acquiring it with `if_held => 'replace'`.
    Replace,
    Renew,
    Heartbeat,
    /// Asking for the token of the caller's hold.
    Token,
    /// Making sure that an attempt which timed out or was rolled back left no hold.
    Probe,
    GuardedWrite,
    PermanentJob,
    RolledBackAcquire,
    RolledBackUnlock,
    RolledBackJob,
    Unlock,
    Release,
    ReleaseNode,
    JobFinish,
    /// Closing the connection that keeps a hold alive.
    Disconnect,
    Cleanup,
    /// Waiting for a change among all the locks of a pool. The event names the first of them.
    Follow,
    /// An administrator recalls all the holds of a lock. It is refused if there are none.
    Recall,
    /// An application asks the command or a library for a lock. The reply is the start of its work.
    Enter,
    /// That work is told to end, or says that it was told to stop. The reply says if the lock was lost.
    Leave,
}

impl Op {
    /// Whether it goes to the command or a library, which makes calls that the soak does not see.
    pub fn is_order(self) -> bool {
        matches!(self, Self::Enter | Self::Leave)
    }

    /// Whether 0.2.0 lacks its call.
    pub fn is_new(self) -> bool {
        matches!(self, Self::AttendRequest | Self::AttendHold | Self::Recall)
    }

    /// Whether it asks for a lock that the caller does not believe it has.
    pub fn contends(self) -> bool {
        matches!(
            self,
            Self::TryAcquire
                | Self::Acquire
                | Self::AcquireShared
                | Self::AcquirePermit
                | Self::AcquireKeepAlive
                | Self::AcquireAll
                | Self::AcquireAny
                | Self::AcquirePath
                | Self::AcquireWeight
                | Self::Balance
                | Self::CallLock
                | Self::Await
                | Self::AttendRequest
                | Self::JobStart
                | Self::Enter
        )
    }

    /// Whether it can create a hold.
    pub fn may_grant(self) -> bool {
        self.contends() || matches!(self, Self::Reacquire | Self::Replace | Self::Convert)
    }

    /// Whether sending it gives up the caller's hold, whatever the reply.
    pub fn gives_up(self) -> bool {
        matches!(
            self,
            Self::Unlock
                | Self::Release
                | Self::ReleaseNode
                | Self::JobFinish
                | Self::Disconnect
                | Self::Replace
                | Self::Convert
                | Self::Leave
        )
    }

    /// Whether it always changes a lock in one round trip and ends its transaction in another.
    pub fn takes_steps(self) -> bool {
        matches!(
            self,
            Self::PermanentJob
                | Self::RolledBackAcquire
                | Self::RolledBackUnlock
                | Self::RolledBackJob
        )
    }

    /// Whether it raises 55000 when the hold or request is not the caller's.
    pub fn needs_hold(self) -> bool {
        matches!(
            self,
            Self::Renew
                | Self::Unlock
                | Self::RolledBackUnlock
                | Self::GuardedWrite
                | Self::Await
                | Self::Convert
        )
    }
}
