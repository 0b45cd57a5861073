//! The ways in which a kit gets its database.

use crate::{
    database::Scratch,
    error::{Error, Result},
    kit::Kit,
};

const URL_VARIABLE: &str = "ONCEBOX_TEST_POSTGRES_URL";

impl Kit {
    /// Makes a database on the server that `ONCEBOX_TEST_POSTGRES_URL` names, as [`start_on`](Self::start_on)
    /// does. Without that variable, and with the feature `containers`, it runs Postgres in Docker.
    ///
    /// # Errors
    /// If there is no server.
    pub async fn start() -> Result<Self> {
        match std::env::var(URL_VARIABLE)
            .ok()
            .filter(|url| !url.is_empty())
        {
            Some(url) => Self::start_on(&url).await,
            None => Self::in_container().await,
        }
    }

    /// Makes a new database on this server, with oncebox's tables. Dropping the kit removes it.
    ///
    /// # Errors
    /// If Postgres fails, or the role may not create databases.
    pub async fn start_on(server_url: &str) -> Result<Self> {
        let database = Scratch::create(server_url).await?;
        Self::open(database.url(), Box::new(database)).await
    }

    /// Uses the database that `#[sqlx::test]` has made. Call it before you take a connection from `pool`.
    ///
    /// # Errors
    /// If Postgres fails.
    #[cfg(feature = "sqlx")]
    pub async fn inside(pool: &sqlx::PgPool) -> Result<Self> {
        let mut url = sqlx::ConnectOptions::to_url_lossy(&*pool.connect_options());
        let pairs: Vec<_> = url
            .query_pairs()
            .into_owned()
            .filter(|(name, _)| name != "statement-cache-capacity")
            .collect();
        url.query_pairs_mut().clear().extend_pairs(pairs);
        // The kit empties the outbox and changes the clock, so it must never get a real database.
        if !url.path().starts_with("/_sqlx_test") {
            return Err(Error::new(
                "this pool is not from `#[sqlx::test]`: use `Kit::start`, and connect to its `url`",
            ));
        }
        let kit = Self::open(url.into(), Box::new(())).await?;
        // The connections that it has made so far have the real clock.
        for _ in 0..pool.size() {
            pool.acquire()
                .await
                .map_err(Error::new)?
                .close()
                .await
                .map_err(Error::new)?;
        }
        Ok(kit)
    }

    #[cfg(feature = "containers")]
    async fn in_container() -> Result<Self> {
        let (container, url) = crate::container::start().await?;
        Self::open(url, Box::new(container)).await
    }

    #[cfg(not(feature = "containers"))]
    async fn in_container() -> Result<Self> {
        Err(Error::new(format_args!(
            "the test needs Postgres: set {URL_VARIABLE} to a URL such as postgres://postgres@localhost/postgres, \
             or turn on the feature `containers` of oncebox-testkit"
        )))
    }
}
