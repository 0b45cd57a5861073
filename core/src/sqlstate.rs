//! The one classification of SQLSTATE codes.

/// What a SQLSTATE means to oncebox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlClass {
    /// A deadlock or a serialization failure.
    Conflict,
    /// `statement_timeout`, or a cancel request.
    Cancelled,
    /// `lock_timeout`, or `nowait`.
    LockTimeout,
    /// The role lacks a grant.
    NoPrivilege,
    /// A refused login, or no such database.
    RefusedLogin,
    /// A statement or a connection's `options` that the server cannot read or does not know.
    BadInput,
    /// No such schema, table, column or function.
    Missing,
    /// A table or function of that name exists.
    Exists,
    /// The server is a standby, or was made read-only.
    ReadOnly,
    /// The connection or the server's resources failed, or it is starting or stopping.
    Unavailable,
    /// From the server, a value that the driver encoded wrongly. From a pooler, anything.
    ProtocolViolation,
    /// From the server, a bug. From a pooler, anything.
    Internal,
    /// An earlier statement of the transaction failed.
    TransactionFailed,
    /// The transaction has already ended.
    NoTransaction,
    /// The SQL function `inbox_enter` found that Postgres has restarted or failed over.
    ServerChanged,
    /// Any other: as far as we can tell, the statement's own fault.
    Other,
}

impl SqlClass {
    /// Classifies a five-character code.
    pub fn of(code: &str) -> Self {
        match code {
            "40001" | "40P01" => Self::Conflict,
            "57014" => Self::Cancelled,
            "55P03" => Self::LockTimeout,
            "42501" => Self::NoPrivilege,
            "28000" | "28P01" | "3D000" => Self::RefusedLogin,
            "42601" | "42704" | "22023" => Self::BadInput,
            "3F000" | "42P01" | "42703" | "42883" => Self::Missing,
            "42P07" | "42723" => Self::Exists,
            "25006" => Self::ReadOnly,
            "08P01" => Self::ProtocolViolation,
            "XX000" => Self::Internal,
            "25P02" => Self::TransactionFailed,
            "25P01" => Self::NoTransaction,
            "OB001" => Self::ServerChanged,
            // The statement went over a limit of its own, such as `temp_file_limit`.
            "53400" => Self::Other,
            // Idle too long, outcome unknown, shutting down or starting.
            "25P03" | "40003" | "57P01" | "57P02" | "57P03" => Self::Unavailable,
            // Connection, resources, system.
            _ if matches!(code.get(..2), Some("08" | "53" | "58")) => Self::Unavailable,
            _ => Self::Other,
        }
    }

    /// Whether the server ended a statement for its time, which says nothing against the connection.
    pub fn is_timeout(self) -> bool {
        matches!(self, Self::Cancelled | Self::LockTimeout)
    }
}
