//! What all requests share.

use std::{sync::Arc, time::Duration};

use axum::{extract::FromRequestParts, http::request::Parts};

use super::{
    actions::jobs::Jobs,
    checker::Checker,
    fields::Fields,
    link::Link,
    problem::{Problem, Result},
    sampler::Sampler,
    searches::Searches,
    visitor::{InFleet, Visitor},
};
use crate::{admin::Admin, filter::Filter};

const PAGE_QUERY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct App {
    /// For what a page reads.
    pub(super) admin: Admin,
    pub(super) searches: Searches,
    pub(super) sampler: Sampler,
    pub(super) checker: Checker,
    pub(super) jobs: Jobs,
}

impl App {
    pub(super) fn start(admin: Admin) -> Self {
        let for_pages = admin.with_query_timeout(PAGE_QUERY_TIMEOUT);
        let sampler = Sampler::start(for_pages.clone());
        let searches = Searches::new(&admin);
        Self {
            checker: Checker::new(for_pages.clone()),
            jobs: Jobs::new(admin, searches.clone(), sampler.clone()),
            admin: for_pages,
            searches,
            sampler,
        }
    }
}

/// One request's view of the console.
pub(super) struct Visit {
    pub(super) app: Arc<App>,
    pub(super) visitor: Visitor,
    pub(super) in_fleet: Option<InFleet>,
    /// The page that is asked for, with its parameters.
    pub(super) here: Link,
}

impl Visit {
    /// A mistyped name gets the names that exist, and never an empty list.
    pub(super) async fn check_consumer(&self, name: &Option<String>) -> Result<()> {
        match name {
            Some(name) => Ok(self.app.admin.check_consumer(name).await?),
            None => Ok(()),
        }
    }

    /// For a list that takes these conditions, and shows this many rows unless it is asked for more.
    pub(super) async fn filter(
        &self,
        fields: &Fields,
        conditions: &str,
        rows: u32,
    ) -> Result<Filter> {
        let filter = fields
            .only(&format!("{conditions} limit page"))
            .filter(rows)?;
        self.check_consumer(&filter.consumer).await?;
        Ok(filter)
    }
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let visitor = request.extensions.get::<Visitor>().cloned();
        Ok(Self {
            app: app.clone(),
            here: Link::of_request(&request.uri),
            in_fleet: request.extensions.get().cloned(),
            visitor: visitor.ok_or_else(|| Problem::forbidden("you are not logged in"))?,
        })
    }
}
