//! The types of event that these tests send.

use oncebox_outbox::{EventType, IntoKey};
use serde::{Deserialize, Serialize};

macro_rules! events {
    ($($type:ident $(in $codec:ty)?: $topic:literal, $name:literal, $aliases:expr;)*) => {$(
        #[derive(Debug, Deserialize, PartialEq, Serialize)]
        pub(crate) struct $type {
            pub(crate) account: String,
            pub(crate) cents: i64,
        }

        impl $type {
            #[allow(dead_code, reason = "some are only received")]
            pub(crate) fn new(account: &str, cents: i64) -> Self {
                Self { account: account.to_owned(), cents }
            }
        }

        impl EventType$(<$codec>)? for $type {
            const TOPIC: &str = $topic;
            const NAME: &str = $name;
            const ALIASES: &[&str] = &$aliases;

            fn key(&self) -> impl IntoKey {
                &self.account
            }
        }
    )*};
}

events! {
    Deposited: "accounts", "deposited", ["paid-in"];
    Withdrawn: "accounts", "withdrawn", [];
    PaidIn: "accounts", "paid-in", [];
    Booked: "ledger", "booked", [];
    Registered in oncebox_outbox::RegistryJson<258>: "registry", "registered", [];
    Unregistered in oncebox_outbox::RegistryJson: "registry", "unregistered", [];
}
