//! What the services tell each other. An order's events share its number as their key, so they stay in order.

use oncebox_outbox::{EventType, IntoKey};
use serde::{Deserialize, Serialize};

/// A customer has ordered.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct OrderPlaced {
    pub(crate) order: i64,
    pub(crate) customer: String,
    pub(crate) cents: i64,
}

impl EventType for OrderPlaced {
    const TOPIC: &str = "orders";
    const NAME: &str = "order-placed";

    fn key(&self) -> impl IntoKey {
        self.order
    }
}

/// The time to pay has run out. It is set as a timer.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct PaymentOverdue {
    pub(crate) order: i64,
}

impl EventType for PaymentOverdue {
    const TOPIC: &str = "orders";
    const NAME: &str = "payment-overdue";

    fn key(&self) -> impl IntoKey {
        self.order
    }
}

/// An order was not paid in time.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct OrderCancelled {
    pub(crate) order: i64,
}

impl EventType for OrderCancelled {
    const TOPIC: &str = "orders";
    const NAME: &str = "order-cancelled";

    fn key(&self) -> impl IntoKey {
        self.order
    }
}

/// The bank has charged the customer.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct PaymentTaken {
    pub(crate) order: i64,
}

impl EventType for PaymentTaken {
    const TOPIC: &str = "payments";
    const NAME: &str = "payment-taken";

    fn key(&self) -> impl IntoKey {
        self.order
    }
}

/// The bank would not.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct CardDeclined {
    pub(crate) customer: String,
}

impl EventType for CardDeclined {
    const TOPIC: &str = "declined-cards";
    const NAME: &str = "card-declined";

    fn key(&self) -> impl IntoKey {
        &self.customer
    }
}
