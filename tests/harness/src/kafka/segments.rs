//! A broker's files.

use std::path::PathBuf;

use anyhow::Result;

use super::Kafka;

impl Kafka {
    /// The file in which a broker that was started here keeps a partition's first records.
    pub fn first_segment(&self, broker: usize, topic: &str, partition: i32) -> Result<PathBuf> {
        let file = format!("data/{topic}-{partition}/{:020}.log", 0);
        Ok(self.broker(broker)?.folder.path().join(file))
    }
}
