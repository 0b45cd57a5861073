//! The empty topic whose partitions Kafka deals out among a fleet's processes.

use uuid::Uuid;

use super::{
    cluster::{Cluster, Lookup},
    own_topic::{self, Refusal},
};
use crate::error::Error;

/// The topic `oncebox.fleet.NAME`, which no marker topic can be. The group has the same name.
#[derive(Clone, Debug)]
pub struct FleetTopic(String);

impl FleetTopic {
    /// Also the most processes that can share the work.
    pub const PARTITIONS: i32 = 64;

    pub fn new(fleet: &str) -> Self {
        Self(format!("oncebox.fleet.{fleet}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The partition whose holder relays this outbox. Every release must agree on it.
    pub fn partition_of(outbox: &str) -> i32 {
        i32::from(Uuid::new_v5(&Uuid::nil(), outbox.as_bytes()).as_bytes()[0]) % Self::PARTITIONS
    }

    /// Creates the topic if it is missing. To `rehearse` only asks whether that would succeed.
    pub fn ensure(&self, cluster: &Cluster, rehearse: bool) -> Result<(), Error> {
        let (name, wanted) = (&self.0, Self::PARTITIONS);
        let problem = match cluster.look_up(name)? {
            Lookup::Found { partitions } if partitions == wanted => return Ok(()),
            Lookup::Found { partitions } => {
                format!(
                    "the fleet's topic {name} has {partitions} partitions, and needs {wanted}. It holds nothing: delete it"
                )
            }
            Lookup::Forbidden | Lookup::Invalid => {
                format!(
                    "the fleet may not use its topic: allow its Kafka user Read on the topic and the group {name}"
                )
            }
            Lookup::Missing => match own_topic::create(cluster, name, wanted, &[], rehearse)? {
                Some(Refusal { code, command }) => format!(
                    "cannot create the fleet's topic {name} ({code}). Create it with: {command}"
                ),
                None if rehearse => return Ok(()),
                None => return cluster.look_up_new(name).map(drop),
            },
        };
        Err(Error::kafka(problem))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_partition() {
        assert_eq!(
            ["acme", "globex", "tenant-17"].map(FleetTopic::partition_of),
            [14, 55, 22]
        );
    }
}
