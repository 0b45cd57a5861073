//! Reach Postgres and Kafka with the settings that their other clients take.
