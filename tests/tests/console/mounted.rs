//! The router inside a service, under a path and behind the service's own login.

use anyhow::Result;
use axum::{Router, routing::get};
use oncebox_admin::{
    Admin,
    console::{Console, Visitor},
};
use reqwest::Method;
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    rig::Rig,
    web::{Web, send},
};

#[tokio::test]
async fn a_service_says_who_may_read_see_payloads_and_act() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 1, "no").await?;
    let console = Console::new(Admin::builder(&rig.database.url()).build()?, |request| {
        let role = request.headers.get("x-role")?.to_str().ok()?;
        Some(
            Visitor::new(role)
                .may_see_payloads(role == "support")
                .may_act(role == "on-call"),
        )
    });
    let service = Router::new().route("/", get(async || "the shop"));
    let service = service.nest_service("/ops/oncebox", console.router());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let web = Web::new(&format!("http://{}/", listener.local_addr()?))?;
    tokio::spawn(axum::serve(listener, service).into_future());

    let request = |method, role, path: &str| {
        web.request(method, &format!("ops/oncebox{path}"))
            .header("x-role", role)
    };
    web.get("").await?.is(200, "the shop");
    web.get("ops/oncebox/overview")
        .await?
        .is(403, "not logged in");
    for (path, lands_on) in [
        ("", "overview"),
        ("/", ""),
        ("/failures", "failures?consumer=billing"),
    ] {
        let page = send(request(Method::GET, "reader", path)).await?;
        page.is(200, "href=\"assets/console.css\"");
        assert_eq!(page.url, format!("{}ops/oncebox/{lands_on}", web.root));
        assert!(
            !page.text.contains("=\"/"),
            "a link leaves the mount: {}",
            page.text
        );
    }
    web.get("ops/oncebox/assets/console.css")
        .await?
        .is(200, "--page");

    let payload = "/api/failed/show?consumer=billing&id=1&payloads=true";
    for (role, sees, acts) in [
        ("reader", 403, 403),
        ("support", 200, 403),
        ("on-call", 403, 200),
    ] {
        send(request(Method::GET, role, payload))
            .await?
            .is(sees, "");
        send(request(Method::POST, role, "/api/pause").json(&json!({})))
            .await?
            .is(acts, "");
    }
    assert_eq!(rig.history().await?, ["on-call: pause, 1"]);
    Ok(())
}
