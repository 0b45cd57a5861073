//! The infrastructure that people really have: poolers, TLS, failover strings, grants and ACLs.

mod aws;
mod consumer;
mod files;
mod grants;
mod kafka_acls;
mod kafka_checks;
mod kafka_logins;
mod kafka_tokens;
mod postgres_hosts;
mod postgres_passwords;
mod postgres_tls;
mod proxies;
mod restricted_postgres;
#[path = "../rig/mod.rs"]
mod rig;
mod route;
mod secure_broker;
mod token_server;
