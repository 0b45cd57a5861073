//! What each error means that librdkafka 2.16 can give a reader. Every reader acts on these classes.
//!
//! It handles changes of leader and of coordinator by itself. Some things it never reports: a batch
//! that claims to be longer than its file, and its own moves under `auto.offset.reset=earliest`.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ReadError {
    /// The client is at the log's end.
    End,
    /// A fetch held only the empty batches that compaction leaves, and the client reads on. The error has the
    /// offset of that fetch, so the client is stuck only if two in a row have the same.
    EmptyFetch,
    /// The batch at the error's offset fails its checksum, or cannot be unpacked. The client may go
    /// on behind it, so a reader that does not stop here misses records.
    BadBatch,
    /// As bad, but it does not tell one batch from another. The broker cannot find its way through its
    /// file, or a batch has an unknown format, of which a fetch from inside it says nothing.
    BadLog,
    /// The offset was deleted or cut off. Under `auto.offset.reset=error`, the client reads no more.
    OutOfRange,
    /// The topic may not be read. The client keeps trying.
    Forbidden,
    /// The group does not take the member now. The classic protocol keeps trying. Under KIP-848,
    /// that takes a new client.
    Refused,
    /// If this has ended a client, it would end the next one too, or that would oust another process.
    Misfit,
    /// A connection, a login, a missing topic, a lack of memory, or a broker's own trouble. No record
    /// is passed over. The client keeps trying, or a new one can.
    Passing,
}

impl ReadError {
    pub fn of(code: Code) -> Self {
        match code {
            Code::PartitionEOF => Self::End,
            Code::MessageSizeTooLarge => Self::EmptyFetch,
            Code::BadMessage | Code::BadCompression => Self::BadBatch,
            Code::InvalidMessage | Code::NotImplemented => Self::BadLog,
            Code::AutoOffsetReset => Self::OutOfRange,
            Code::TopicAuthorizationFailed => Self::Forbidden,
            Code::GroupAuthorizationFailed
            | Code::GroupIdNotFound
            | Code::GroupMaxSizeReached
            | Code::InconsistentGroupProtocol
            | Code::InvalidGroupId
            | Code::InvalidSessionTimeout
            | Code::UnreleasedInstanceId => Self::Refused,
            Code::FencedInstanceId
            | Code::InvalidRegularExpression
            | Code::InvalidRequest
            | Code::UnsupportedAssignor
            | Code::UnsupportedFeature
            | Code::UnsupportedVersion => Self::Misfit,
            _ => Self::Passing,
        }
    }

    /// The code of what a client's `poll` has returned.
    pub fn code(error: &KafkaError) -> Code {
        match error {
            KafkaError::PartitionEOF(_) => Code::PartitionEOF,
            error => error.rdkafka_error_code().unwrap_or(Code::Fail),
        }
    }

    /// librdkafka's `reason`, and the fix where that does not name it.
    pub fn explain(code: Code, reason: impl std::fmt::Display) -> String {
        let fix = match code {
            Code::BadCompression => {
                "if it is a zstd batch that unpacks to many megabytes, raise receive.message.max.bytes"
            }
            Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed => {
                "allow this Kafka user Read on its group and on each of its topics"
            }
            Code::GroupMaxSizeReached => {
                "it joins when another member leaves, or when the brokers' group.max.size \
                 (under KIP-848, group.consumer.max.size) is raised"
            }
            Code::UnreleasedInstanceId => {
                "after a crash, the group.instance.id is free once the old session has run out. If \
                 this lasts, give each process an id of its own"
            }
            Code::FencedInstanceId => {
                "another process has this group.instance.id, so give each an id of its own"
            }
            Code::UnsupportedAssignor => {
                "set group.remote.assignor to one of the brokers' group.consumer.assignors"
            }
            Code::UnsupportedFeature | Code::UnsupportedVersion => {
                "if group.protocol is `consumer`, the brokers need Kafka 4 with that protocol enabled"
            }
            _ => return reason.to_string(),
        };
        format!("{reason}: {fix}")
    }
}
