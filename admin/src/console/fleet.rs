//! The console of a fleet: a list of its outboxes, and under `/outbox/NAME/` the usual console of each.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use axum::{
    Extension, Json, Router,
    extract::{RawQuery, Request, State},
    response::{IntoResponse, Response},
    routing::get,
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tower::ServiceExt;

use super::{
    api,
    app::App,
    latest::Latest,
    pages,
    problem::{Problem, Result},
    survey::{FleetStatus, Listing},
    visitor::{InFleet, Visitor},
};

/// Each open console has a sampler and a few connections.
const MOST_OPEN: usize = 8;
const SHORTEST_REST: Duration = Duration::from_secs(3);
const REST_PER_WORK: u32 = 5;
const PAGE_WAIT: Duration = Duration::from_secs(2);
const API_WAIT: Duration = Duration::from_secs(30);

struct Fleet {
    listing: watch::Receiver<Arc<Listing>>,
    /// The one that was visited last is at the back.
    open: Mutex<VecDeque<Open>>,
    survey: Latest<(SystemTime, Arc<FleetStatus>)>,
}

struct Open {
    name: String,
    of: Arc<Listing>,
    app: Arc<App>,
    routes: Router,
}

/// The pages and the API of one outbox.
pub(super) fn routes_of(app: Arc<App>) -> Router {
    Router::new()
        .merge(pages::routes())
        .merge(api::routes())
        .fallback(no_page)
        .with_state(app)
}

pub(super) fn routes(listing: watch::Receiver<Arc<Listing>>) -> Router {
    let fleet = Arc::new(Fleet {
        listing,
        open: Mutex::default(),
        survey: Latest::new(),
    });
    let own = Router::new()
        .route("/", get(show))
        .route("/overview", get(show))
        .route("/api/outboxes", get(list))
        .merge(pages::asset_routes())
        .fallback(no_page)
        .with_state(fleet.clone());
    Router::new().fallback(async move |request: Request| {
        // Anyone may fetch an asset, and must not learn a name or open a console by it.
        let routes = match request
            .extensions()
            .get::<InFleet>()
            .filter(|_| request.extensions().get::<Visitor>().is_some())
        {
            Some(InFleet(name)) => fleet.open(name)?,
            None => own,
        };
        Ok::<_, Problem>(routes.oneshot(request).await.into_response())
    })
}

/// Takes `/outbox/NAME` off the path, so that the guards see what they would in a console of one outbox.
pub(super) async fn choose_outbox(mut request: Request) -> Request {
    let address = request
        .uri()
        .path_and_query()
        .map(ToString::to_string)
        .unwrap_or_default();
    if let Some(rest) = address.strip_prefix("/outbox/") {
        let (name, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let mut parts = request.uri().clone().into_parts();
        parts.path_and_query = format!("/{}", rest.strip_prefix('/').unwrap_or(rest))
            .parse()
            .ok();
        if let Ok(uri) = parts.try_into() {
            *request.uri_mut() = uri;
            request.extensions_mut().insert(InFleet(name.to_owned()));
        }
    }
    request
}

async fn no_page() -> Problem {
    Problem::not_found("the console has nothing at this address")
}

async fn show(
    State(fleet): State<Arc<Fleet>>,
    Extension(visitor): Extension<Visitor>,
    RawQuery(query): RawQuery,
) -> Response {
    let query = query.unwrap_or_default();
    let wanted = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "name");
    let last = fleet.look(PAGE_WAIT).await;
    pages::show_fleet(
        &visitor,
        last.as_ref().map(|(at, status)| (*at, &**status)),
        wanted.map(|(_, text)| text.trim().to_owned()),
    )
}

async fn list(State(fleet): State<Arc<Fleet>>) -> Result<Response> {
    let (_, status) = fleet
        .look(API_WAIT)
        .await
        .ok_or_else(|| Problem::busy("the first look at the outboxes is not done: try again"))?;
    Ok(Json(&*status).into_response())
}

impl Fleet {
    fn open(&self, name: &str) -> Result<Router> {
        let listing = self.listing.borrow().clone();
        let admin = listing
            .outboxes
            .get(name)
            .ok_or_else(|| Problem::not_found("the fleet has no outbox of this name"))?;
        let mut open = self.open.lock();
        // Its visitor must be able to follow an action to its end.
        let is_busy = |console: &Open| !console.app.jobs.running().is_empty();
        open.retain(|console| Arc::ptr_eq(&console.of, &listing) || is_busy(console));
        let console = match open
            .iter()
            .position(|console| console.name == name)
            .and_then(|place| open.remove(place))
        {
            Some(console) => console,
            None => {
                let admin = admin
                    .as_ref()
                    .map_err(|problem| Problem::unavailable("settings", problem))?;
                let app = Arc::new(App::start(admin.apart()?));
                Open {
                    name: name.to_owned(),
                    of: listing.clone(),
                    routes: routes_of(app.clone()),
                    app,
                }
            }
        };
        if let Some(oldest) = open
            .iter()
            .position(|console| !is_busy(console))
            .filter(|_| open.len() >= MOST_OPEN)
        {
            open.remove(oldest);
        }
        let routes = console.routes.clone();
        open.push_back(console);
        Ok(routes)
    }

    /// Begins a survey unless the last is recent, and waits up to `longest` for it.
    async fn look(&self, longest: Duration) -> Option<(SystemTime, Arc<FleetStatus>)> {
        let listing = self.listing.borrow().clone();
        let survey = async move {
            let (at, began) = (SystemTime::now(), Instant::now());
            let status = Arc::new(FleetStatus::read(&listing).await);
            let rest =
                (began.elapsed() * REST_PER_WORK).clamp(SHORTEST_REST, Duration::from_secs(60));
            ((at, status), rest)
        };
        self.survey.look(longest, survey).await.last
    }
}
