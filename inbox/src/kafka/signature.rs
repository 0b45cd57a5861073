//! The metadata of a commit. It tells ours from an operator's reset, and it outlives a restore, so it
//! also says where the partition was first read, and for which database.

use super::{member::Member, start_offset::Signer};
use crate::error::Error;

pub(super) struct Signature {
    plain: String,
    database: String,
}

impl Signature {
    pub(super) fn of(member: &Member) -> Result<Self, Error> {
        let identity = member.wait_for(async |context| context.identity().await)?;
        // A restore keeps the salt. If it is not in the backup, the database's name yields the same again.
        let salt = identity.salt.iter().take(8);
        Ok(Self {
            plain: member.signature(),
            database: salt.map(|byte| format!("{byte:02x}")).collect(),
        })
    }

    pub(super) fn write(&self, origin: Option<i64>) -> String {
        match origin {
            Some(origin) => format!("{} from {origin} in {}", self.plain, self.database),
            None => self.plain.clone(),
        }
    }

    pub(super) fn read(&self, metadata: &str) -> Signer {
        let ours = || {
            let rest = metadata.strip_prefix(&self.plain)?;
            if rest.is_empty() {
                return Some(Signer::Plain);
            }
            let (origin, database) = rest.strip_prefix(" from ")?.split_once(" in ")?;
            Some(match database == self.database {
                true => Signer::From(origin.parse().ok()?),
                false => Signer::Elsewhere,
            })
        };
        ours().unwrap_or(Signer::Other)
    }
}
