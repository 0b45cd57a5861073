//! Runs the parts of a service as one.

use std::{error::Error, fmt, pin::pin};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::watch, task::JoinSet};

type BoxError = Box<dyn Error + Send + Sync>;
type Start = Box<dyn FnOnce(Stop) -> BoxFuture<'static, Result<(), BoxError>> + Send>;

/// Completes when a [`Service`]'s parts are to stop.
pub type Stop = BoxFuture<'static, ()>;

/// Consumers, a relay and tasks of your own, which run and stop together.
///
/// ```
/// # use oncebox_core::{Service, ServiceError, ServicePart, shutdown_signal};
/// # async fn serve(billing: impl ServicePart, relay: impl ServicePart) -> Result<(), ServiceError> {
/// Service::new().with(billing).with(relay).run(shutdown_signal()).await
/// # }
/// ```
#[derive(Default)]
#[must_use = "a service does nothing until it is run"]
pub struct Service {
    parts: Vec<Start>,
}

/// What a [`Service`] can run: a `Consumer`, a `Relay`, or an inbox's `Pruner`.
pub trait ServicePart: Send + 'static {
    #[doc(hidden)]
    fn run_until(self, stop: Stop) -> BoxFuture<'static, Result<(), BoxError>>;
}

impl Service {
    /// A service with no parts yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a consumer, a relay or a pruner.
    pub fn with(self, part: impl ServicePart) -> Self {
        self.with_task(|stop| part.run_until(stop))
    }

    /// Adds a task of your own, such as an HTTP server. It must end once its [`Stop`] has completed.
    pub fn with_task<F, E>(mut self, task: impl FnOnce(Stop) -> F + Send + 'static) -> Self
    where
        F: IntoFuture<Output = Result<(), E>, IntoFuture: Send + 'static>,
        E: Into<BoxError>,
    {
        let start = |stop| {
            task(stop)
                .into_future()
                .map(|end| end.map_err(Into::into))
                .boxed()
        };
        self.parts.push(Box::new(start));
        self
    }

    /// Runs each part on a task of its own, until `shutdown` completes or any part ends. It then has
    /// the others stop in good order, and waits for them. Dropping the future drops them all.
    ///
    /// # Errors
    /// The error or the panic of the first part that failed. Later ones are logged.
    pub async fn run(self, shutdown: impl Future) -> Result<(), ServiceError> {
        let (stopping, mut shutdown, mut tasks) =
            (watch::Sender::new(false), pin!(shutdown), JoinSet::new());
        for start in self.parts {
            let mut stop = stopping.subscribe();
            tasks.spawn(start(Box::pin(async move {
                drop(stop.wait_for(|stop| *stop).await)
            })));
        }
        let mut first_error = None;
        while !tasks.is_empty() {
            let is_running = !*stopping.borrow();
            let ended = tokio::select! {
                _ = &mut shutdown, if is_running => Ok(()),
                Some(ended) = tasks.join_next() => ended.unwrap_or_else(|panic| Err(panic.into())),
            };
            stopping.send_replace(true);
            match (ended, &first_error) {
                (Err(error), None) => first_error = Some(ServiceError(error)),
                (Err(error), Some(_)) => {
                    tracing::error!(%error, "another part of the service has failed")
                }
                (Ok(()), _) => {}
            }
        }
        first_error.map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service")
            .field("parts", &self.parts.len())
            .finish()
    }
}

/// Why a [`Service`] has ended.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServiceError(BoxError);

impl ServiceError {
    /// Takes back the part's own error.
    ///
    /// # Errors
    /// Returns `self` if that is not an `E`.
    pub fn downcast<E: Error + 'static>(self) -> Result<E, Self> {
        self.0.downcast().map(|error| *error).map_err(Self)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::pending,
        io,
        sync::{
            Arc,
            atomic::{AtomicU32, Ordering::Relaxed},
        },
    };

    use super::*;

    /// Two parts that count their orderly ends.
    fn orderly() -> (Service, Arc<AtomicU32>) {
        let ends = Arc::new(AtomicU32::new(0));
        let service =
            [ends.clone(), ends.clone()]
                .into_iter()
                .fold(Service::new(), |service, ends| {
                    service.with_task(async move |stop: Stop| {
                        stop.await;
                        tokio::task::yield_now().await;
                        ends.fetch_add(1, Relaxed);
                        io::Result::Ok(())
                    })
                });
        (service, ends)
    }

    #[tokio::test]
    async fn a_shutdown_waits_for_every_part() {
        let (service, ends) = orderly();
        assert!(service.run(async {}).await.is_ok());
        assert_eq!(ends.load(Relaxed), 2);
    }

    #[tokio::test]
    async fn a_part_that_fails_or_panics_stops_the_others_in_good_order() {
        let (service, ends) = orderly();
        let failing = service.with_task(async |_| Err(io::Error::from(io::ErrorKind::AddrInUse)));
        let error = failing
            .run(pending::<()>())
            .await
            .unwrap_err()
            .downcast::<io::Error>();
        assert_eq!(
            (error.unwrap().kind(), ends.load(Relaxed)),
            (io::ErrorKind::AddrInUse, 2)
        );

        let (service, ends) = orderly();
        let panicking = service.with_task(async |_| -> io::Result<()> { panic!("a bug") });
        let error = panicking
            .run(pending::<()>())
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("a bug") && ends.load(Relaxed) == 2,
            "{error}"
        );
    }
}
