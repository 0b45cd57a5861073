//! Puts the console together.

use std::{fmt, sync::Arc};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::request::Parts,
    middleware::{self, Next},
    response::Response,
};

use tokio::sync::watch;

use super::{
    app::App,
    fleet,
    guard::{self, Guard},
    pages,
    problem::Problem,
    secret_link::SecretLink,
    survey::Listing,
    visitor::Visitor,
};
use crate::admin::Admin;

/// Room for some thousand ids. More are selected by their conditions.
const MOST_BODY_BYTES: usize = 128 * 1024;

/// Sets up the console's router.
#[must_use]
pub struct Console {
    subject: Subject,
    guard: Guard,
}

enum Subject {
    Outbox(Box<Admin>),
    Fleet(watch::Receiver<Arc<Listing>>),
}

impl Console {
    /// `identify` is asked about each request, and returns `None` to refuse it.
    pub fn new(
        admin: Admin,
        identify: impl Fn(&Parts) -> Option<Visitor> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Subject::Outbox(Box::new(admin)), identify)
    }

    /// It must be served at the root.
    #[doc(hidden)]
    pub fn for_fleet(
        listing: watch::Receiver<Arc<Listing>>,
        identify: impl Fn(&Parts) -> Option<Visitor> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Subject::Fleet(listing), identify)
    }

    fn of(
        subject: Subject,
        identify: impl Fn(&Parts) -> Option<Visitor> + Send + Sync + 'static,
    ) -> Self {
        let guard = Guard {
            identify: Box::new(identify),
            hosts: Vec::new(),
            asks_for_password: false,
            link: None,
        };
        Self { subject, guard }
    }

    /// Adds a name or address, without its port, by which browsers reach the console. It answers only
    /// to these and to loopback's own, so that another site cannot point its name at it.
    pub fn host(mut self, name: impl Into<String>) -> Self {
        self.guard.hosts.push(name.into());
        self
    }

    /// Refuses everyone who has not opened `link`, before `identify` is asked. A program can send its
    /// secret as a bearer token.
    pub fn only_for(mut self, link: &SecretLink) -> Self {
        self.guard.link = Some(link.clone());
        self
    }

    /// Has a browser that was refused ask for a name and a password.
    #[doc(hidden)]
    pub fn asks_for_password(mut self, asks: bool) -> Self {
        self.guard.asks_for_password = asks;
        self
    }

    /// The pages, and the API under `/api`. Its sampler runs until the router is dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn router(self) -> Router {
        let (routes, is_fleet) = match self.subject {
            Subject::Outbox(admin) => (fleet::routes_of(Arc::new(App::start(*admin))), false),
            Subject::Fleet(listing) => (fleet::routes(listing), true),
        };
        let guarded = routes
            .layer(middleware::from_fn(see_through))
            .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
            .layer(middleware::from_fn_with_state(
                Arc::new(self.guard),
                guard::admit,
            ))
            .layer(middleware::from_fn(pages::show_problems))
            .layer(middleware::map_response(guard::add_policies));
        match is_fleet {
            true => guarded.layer(middleware::map_request(fleet::choose_outbox)),
            false => guarded,
        }
    }
}

/// A reload drops its request, but Postgres goes on with the statement. So the handler goes on too,
/// and nobody else is lent a connection that is still busy.
async fn see_through(request: Request, next: Next) -> Result<Response, Problem> {
    let response = tokio::spawn(next.run(request)).await;
    response.map_err(|_| Problem::unavailable("busy", "the console failed to answer: try again"))
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Console")
            .field("hosts", &self.guard.hosts)
            .finish_non_exhaustive()
    }
}
