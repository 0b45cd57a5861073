//! Requests with an `Idempotency-Key`, through axum.

use std::time::Duration;

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{Path, State},
    http::{HeaderMap, HeaderValue, Request, StatusCode},
    response::{AppendHeaders, Response},
    routing::post,
};
use futures_util::future::try_join_all;
use oncebox_inbox::{Error, Failure, Idempotent, Inbox};
use tower::ServiceExt;

use crate::world::Db;

/// Writes the body, and then does what the body says.
async fn handle(
    State(inbox): State<Inbox>,
    Path(caller): Path<String>,
    Idempotent(key, body): Idempotent,
) -> Result<Response, Error> {
    let respond = inbox.respond(caller, key, async |tx| {
        let number: i64 = tx
            .query_one(
                "insert into effects (value) values ($1) returning n",
                &[&&body[..]],
            )
            .await?
            .get(0);
        let (status, answer) = match &body[..] {
            b"wait" => {
                tx.batch_execute("select pg_advisory_xact_lock(1)").await?;
                (201, Vec::new())
            }
            b"refuse" => (402, Vec::new()),
            b"clash" | b"hide" => {
                assert!(tx.batch_execute("select 1 / 0").await.is_err());
                (if body == "clash" { 409 } else { 201 }, Vec::new())
            }
            b"break" => (502, Vec::new()),
            b"fail" => return Err(Failure::retry("a s3cret")),
            b"outage" => return Err(Failure::unavailable("down")),
            b"large" => (200, vec![0; 1 << 20]),
            _ => (201, [b"\xff\0", number.to_string().as_bytes()].concat()),
        };
        Ok((
            StatusCode::from_u16(status)?,
            AppendHeaders([("link", "</a>"), ("link", "</b>")]),
            answer,
        ))
    });
    respond.await
}

async fn handle_on_sqlx(
    State(inbox): State<Inbox<sqlx::PgPool>>,
    Idempotent(key, axum::Json(value)): Idempotent<axum::Json<String>>,
) -> Result<Response, Error> {
    let respond = inbox.respond("ada", key, async |tx| {
        sqlx::query("insert into effects (value) values ($1)")
            .bind(value.as_bytes())
            .execute(&mut **tx)
            .await?;
        Ok(value)
    });
    respond.await
}

/// One instance of the service.
fn service(db: &Db, connections: usize) -> Router {
    let routes = Router::new().route("/{caller}", post(handle).put(handle));
    let routes = Router::new()
        .nest("/v1", routes.clone())
        .nest("/v2", routes);
    routes.with_state(Inbox::new(db.database.pool(connections), &db.name))
}

async fn send(
    service: &Router,
    target: &str,
    keys: &[&str],
    body: impl Into<Body>,
) -> Result<(u16, HeaderMap, Bytes)> {
    let (method, path) = target.split_once(' ').unwrap_or(("POST", target));
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", "application/json");
    let request = keys.iter().fold(request, |request, key| {
        request.header("idempotency-key", *key)
    });
    let (parts, body) = service
        .clone()
        .oneshot(request.body(body.into())?)
        .await?
        .into_parts();
    Ok((
        parts.status.as_u16(),
        parts.headers,
        to_bytes(body, usize::MAX).await?,
    ))
}

#[tokio::test]
async fn a_header_with_a_secret_is_sent_once_and_never_stored() -> Result<()> {
    const SECRET: [&str; 6] = [
        "set-cookie",
        "authorization",
        "x-auth",
        "x-csrf-token",
        "x_api_key",
        "x-marked",
    ];
    const PLAIN: [&str; 4] = [
        "location",
        "www-authenticate",
        "x-author",
        "access-control-allow-credentials",
    ];
    let log_in = async |State(inbox): State<Inbox>, Idempotent(key, _): Idempotent| {
        let mut headers = HeaderMap::new();
        for (names, text) in [(&SECRET[..], "s3cret"), (&PLAIN[..], "plain")] {
            for name in names {
                let mut value = HeaderValue::from_static(text);
                value.set_sensitive(*name == "x-marked");
                headers.insert(*name, value);
            }
        }
        inbox.respond("ada", key, async |_| Ok(headers)).await
    };
    let db = Db::new().await?;
    let service = Router::new()
        .route("/", post(log_in))
        .with_state(db.inbox());
    let first = send(&service, "/", &["1"], "").await?.1;
    let repeat = send(&service, "/", &["1"], "").await?.1;
    assert_eq!(
        db.count("oncebox.inbox where position('s3cret' in response) = 0")
            .await?,
        1
    );
    for name in SECRET {
        assert!(
            first.contains_key(name) && !repeat.contains_key(name),
            "{name}"
        );
    }
    assert!(PLAIN.iter().all(|name| repeat.contains_key(*name)));
    Ok(())
}

#[tokio::test]
async fn a_repeat_gets_the_first_status_headers_and_body_and_no_other_caller_does() -> Result<()> {
    let db = Db::new().await?;
    let (one, another) = (service(&db, 4), service(&db, 4));
    for (key, body, status) in [("1", "pay", 201), ("2", "refuse", 402)] {
        let mut first = send(&one, "/v1/ada", &[key], body).await?;
        assert_eq!(
            (first.0, first.1.get_all("link").iter().count()),
            (status, 2)
        );
        first.1.insert("idempotent-replayed", "true".parse()?);
        let quoted = format!("\"{key}\"");
        let quoted = [&*quoted];
        for repeat in
            try_join_all((0..20).map(|_| send(&another, "/v1/ada", &quoted, body))).await?
        {
            assert_eq!(repeat, first);
        }
    }
    for (target, body) in [
        ("/v1/ada", "pay more"),
        ("/v2/ada", "pay"),
        ("/v1/ada?now", "pay"),
        ("PUT /v1/ada", "pay"),
    ] {
        assert_eq!(send(&one, target, &["1"], body).await?.0, 422, "{target}");
    }
    for (caller, key, number) in [
        ("/v1/bob", "1", b'3'),
        ("/v1/a:b", "c", b'4'),
        ("/v1/a", "b:c", b'5'),
    ] {
        assert_eq!(
            send(&one, caller, &[key], "pay").await?.2,
            [0xff, 0, number][..]
        );
    }
    assert_eq!(db.count("effects").await?, 5);
    Ok(())
}

#[tokio::test]
async fn what_fails_or_is_too_large_changes_nothing_and_leaves_its_key_free() -> Result<()> {
    let db = Db::new().await?;
    let service = service(&db, 1);
    let long = "k".repeat(256);
    for keys in [&[][..], &[""], &["\"\""], &[&long], &["1", "2"]] {
        let (status, _, text) = send(&service, "/v1/ada", keys, "pay").await?;
        assert!(
            status == 400 && String::from_utf8_lossy(&text).contains("Idempotency-Key"),
            "{keys:?}"
        );
    }
    assert_eq!(
        send(&service, "/v1/ada", &["1"], vec![0; 3 << 20]).await?.0,
        413
    );
    for (body, status) in [
        ("break", 502),
        ("clash", 409),
        ("hide", 500),
        ("fail", 500),
        ("outage", 503),
        ("large", 500),
    ] {
        let answer = send(&service, "/v1/ada", &["1"], body).await?;
        assert!(
            answer.0 == status && !String::from_utf8_lossy(&answer.2).contains("s3cret"),
            "{body}: {answer:?}"
        );
    }
    assert_eq!(db.count("effects").await?, 0);
    assert_eq!(send(&service, "/v1/ada", &["1"], "pay").await?.0, 201);
    assert_eq!(
        send(&service, "/v1/ada", &[&long[1..]], "pay").await?.0,
        201
    );
    Ok(())
}

#[tokio::test]
async fn copies_get_409_while_the_first_runs_and_hold_no_connection() -> Result<()> {
    let db = Db::new().await?;
    let (busy, another, blocker) = (
        service(&db, 1),
        service(&db, 1),
        db.database.connect().await?,
    );
    blocker.batch_execute("select pg_advisory_lock(1)").await?;
    let copies = async {
        db.wait_for(
            1,
            "pg_stat_activity where datname = current_database() and wait_event = 'advisory'",
        )
        .await?;
        for service in [&busy, &another] {
            for (status, headers, _) in
                try_join_all((0..30).map(|_| send(service, "/v1/ada", &["1"], "wait"))).await?
            {
                assert_eq!((status, &headers["retry-after"]), (409, &"1".parse()?));
            }
        }
        assert_eq!(send(&another, "/v1/ada", &["2"], "pay").await?.0, 201);
        Ok(blocker
            .batch_execute("select pg_advisory_unlock(1)")
            .await?)
    };
    let both = async { tokio::try_join!(send(&busy, "/v1/ada", &["1"], "wait"), copies) };
    assert_eq!(
        tokio::time::timeout(oncebox_harness::TIMEOUT, both)
            .await??
            .0
            .0,
        201
    );
    assert!(
        send(&busy, "/v1/ada", &["1"], "wait")
            .await?
            .1
            .contains_key("idempotent-replayed")
    );
    assert_eq!(db.count("effects").await?, 2);
    Ok(())
}

#[tokio::test]
async fn on_sqlx_a_key_expires_once_the_pruner_has_run() -> Result<()> {
    let db = Db::new().await?;
    let inbox = Inbox::new(sqlx::PgPool::connect(&db.database.url()).await?, &db.name)
        .retention(Duration::from_millis(1));
    let service = Router::new()
        .route("/", post(handle_on_sqlx))
        .with_state(inbox.clone());
    assert_eq!(send(&service, "/", &["1"], "not JSON").await?.0, 400);
    for _ in 0..2 {
        assert_eq!(send(&service, "/", &["1"], "\"pay\"").await?.2, "pay");
    }
    let pruned = oncebox_harness::eventually("the key is pruned", || async {
        Ok(db.count("oncebox.inbox").await? == 0)
    });
    inbox.pruner().run(pruned).await?;
    send(&service, "/", &["1"], "\"pay\"").await?;
    assert_eq!(db.count("effects").await?, 2);

    let unmigrated = inbox
        .schema(oncebox_inbox::Schema::new("missing")?)
        .pruner();
    let refusal = unmigrated
        .run(std::future::pending::<()>())
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("migrate"), "{refusal}");
    Ok(())
}
