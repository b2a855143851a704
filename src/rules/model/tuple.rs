//! Tuples of a row. As in PostgreSQL, an update deletes one tuple and inserts another.

/// The store's name for an open transaction. The rules only compare it.
pub type Xid = u64;

/// The store's handle on one tuple of a row. The rules only compare it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RowId {
    pub address: u64,
    pub creator: u32,
}

/// What another transaction, which is still open, has done to a tuple of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uncommitted {
    pub xid: Xid,
    pub write: Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// The tuple exists only if the transaction commits.
    Inserted,
    /// The tuple is committed, and stays only if the transaction rolls back.
    Deleted,
    /// Only a rollback to a savepoint between the two writes would bring the tuple back.
    InsertedAndDeleted,
}

impl Uncommitted {
    /// From the other open transactions that have inserted and deleted a tuple, if any.
    pub fn of(inserter: Option<Xid>, deleter: Option<Xid>) -> Option<Self> {
        let (xid, write) = match (inserter, deleter) {
            (None, None) => return None,
            (Some(xid), None) => (xid, Write::Inserted),
            (None, Some(xid)) => (xid, Write::Deleted),
            (Some(xid), Some(_)) => (xid, Write::InsertedAndDeleted),
        };
        Some(Self { xid, write })
    }

    pub fn has_inserted(self) -> bool {
        self.write != Write::Deleted
    }

    pub fn has_deleted(self) -> bool {
        self.write != Write::Inserted
    }
}
