//! The web console and its JSON API, as an axum router.
//!
//! Nest it under any path, behind your own login. You tell it who each visitor is, and what they may do:
//!
//! ```no_run
//! use axum::Router;
//! use oncebox_admin::{
//!     Admin,
//!     console::{Console, Visitor},
//! };
//!
//! /// Your login middleware puts this into each request.
//! #[derive(Clone)]
//! struct User {
//!     name: String,
//!     is_on_call: bool,
//! }
//!
//! fn with_console(service: Router, admin: Admin) -> Router {
//!     let console = Console::new(admin, |request| {
//!         let user = request.extensions.get::<User>()?; // Anyone else is refused.
//!         Some(Visitor::new(&user.name).may_see_payloads(user.is_on_call).may_act(user.is_on_call))
//!     });
//!     service.nest_service("/oncebox", console.host("shop.example.com").router())
//! }
//! ```

mod actions;
mod api;
mod app;
mod checker;
mod fields;
mod fleet;
mod guard;
mod latest;
mod link;
mod pages;
mod params;
mod problem;
mod router;
mod sampler;
mod searches;
mod secret_link;
mod series;
mod survey;
mod trace_params;
mod visitor;

pub use router::Console;
pub use secret_link::SecretLink;
#[doc(hidden)]
pub use survey::{FleetStatus, Listing, OutboxStatus};
pub use visitor::Visitor;

use crate::status::concerns;
