//! The one task that reads the status, however many tabs are open.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{
    problem::{Problem, Result},
    series::Series,
};
use crate::{
    admin::Admin, failed::failure::Failure, filter::Filter, gaps::gap::Gap, listing::Page,
    status::Status,
};

const SHORTEST_REST: Duration = Duration::from_secs(2);
/// Also the rest while nobody looks, which keeps the charts going.
const LONGEST_REST: Duration = Duration::from_secs(30);
/// So that the sampler takes about a twentieth of one of Postgres's cores, however long the backlog.
const REST_PER_WORK: u32 = 20;
/// A sample is stale once the next is this late.
const LATE: Duration = Duration::from_secs(5);
const HELD_SHOWN: u32 = 20;
const GAPS_SHOWN: u32 = 500;

pub(super) struct Sample {
    pub(super) at: SystemTime,
    pub(super) status: Status,
    /// The first held topics and events.
    pub(super) held: Page<Failure>,
    /// The open gaps, of which the status lists only the first few.
    pub(super) gaps: Vec<Gap>,
}

/// The last sample, and what has happened since.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) sample: Option<Arc<Sample>>,
    /// Why the last try failed.
    pub(super) problem: Option<Problem>,
    pub(super) series: Series,
    /// When the last try began, and when the next is due.
    tried: Option<(Instant, Instant)>,
}

#[derive(Clone)]
pub(super) struct Sampler {
    view: watch::Receiver<Arc<View>>,
    looked: Arc<Notify>,
    /// When an action last changed something.
    changed: watch::Sender<Instant>,
}

impl Sample {
    pub(super) fn held_topics(&self) -> usize {
        let topics = self.status.pending.iter();
        topics.filter(|topic| topic.held.is_some()).count()
    }
}

impl View {
    pub(super) fn is_stale(&self) -> bool {
        self.problem.is_some() || self.tried.is_none_or(|(_, due)| due.elapsed() > LATE)
    }

    /// The last sample, however old.
    pub(super) fn last(&self) -> Result<&Sample> {
        self.sample.as_deref().ok_or_else(|| self.why_stale())
    }

    pub(super) fn why_stale(&self) -> Problem {
        let slow = || Problem::unavailable("postgres", "Postgres has not answered yet");
        self.problem.clone().unwrap_or_else(slow)
    }
}

impl Sampler {
    pub(super) fn start(admin: Admin) -> Self {
        let (publish, view) = watch::channel(Arc::default());
        let (changed, changes) = watch::channel(Instant::now());
        let looked = Arc::<Notify>::default();
        let sampling = keep_sampling(admin, publish.clone(), looked.clone(), changes);
        tokio::spawn(async move {
            tokio::select! {
                () = publish.closed() => {}
                () = sampling => {}
            }
        });
        Self {
            view,
            looked,
            changed,
        }
    }

    /// Waits up to `longest` for a new sample, if the last one is overdue or older than an action.
    pub(super) async fn look(&self, longest: Duration) -> Arc<View> {
        self.looked.notify_one();
        let (mut view, changed, now) = (self.view.clone(), *self.changed.borrow(), Instant::now());
        let is_current = |view: &Arc<View>| {
            view.tried
                .is_some_and(|(began, due)| began >= changed && due >= now)
        };
        drop(timeout(longest, view.wait_for(is_current)).await);
        self.view.borrow().clone()
    }

    pub(super) fn note_change(&self) {
        self.changed.send_replace(Instant::now());
    }
}

async fn keep_sampling(
    admin: Admin,
    publish: watch::Sender<Arc<View>>,
    looked: Arc<Notify>,
    mut changes: watch::Receiver<Instant>,
) {
    let mut view = View::default();
    loop {
        let began = Instant::now();
        view.problem = sample(&admin, &mut view).await.err();
        // An outage's timeouts are no work, and its end should be seen soon.
        let factor = if view.problem.is_some() {
            1
        } else {
            REST_PER_WORK
        };
        let rest = (began.elapsed() * factor).clamp(SHORTEST_REST, LONGEST_REST);
        view.tried = Some((began, Instant::now() + rest));
        publish.send_replace(Arc::new(view.clone()));
        let next = async {
            sleep(rest).await;
            let _ = timeout(LONGEST_REST - rest, looked.notified()).await;
        };
        tokio::select! {
            () = next => {}
            Ok(()) = changes.changed() => {}
        }
    }
}

async fn sample(admin: &Admin, view: &mut View) -> Result<()> {
    let (traffic, at) = (admin.traffic().await?, SystemTime::now());
    let status = admin.status().await?;
    let held = admin.failures(Filter::default().limit(HELD_SHOWN)).await?;
    let gaps = match status.gaps.count > status.gaps.gaps.len() as i64 {
        true => {
            admin
                .gaps()
                .list(Filter::default().limit(GAPS_SHOWN))
                .await?
                .gaps
        }
        false => status.gaps.gaps.clone(),
    };
    view.series.add(at, traffic, &status);
    view.sample = Some(Arc::new(Sample {
        at,
        status,
        held,
        gaps,
    }));
    Ok(())
}
