//! The command's logins: a secret link, a secret in a file, or a trusted proxy's header.

use anyhow::Result;
use oncebox_harness::scratch_folder;
use reqwest::Method;
use serde_json::json;

use crate::{
    rig::Rig,
    web::{Web, send},
};

const SECRET: &str = "correct:horse-battery";

#[tokio::test]
async fn beyond_loopback_it_does_not_start_without_a_login() -> Result<()> {
    let rig = Rig::new().await?;
    for (flags, advice) in [
        ("--listen 0.0.0.0:0", "needs a login"),
        (
            "--listen 127.0.0.1:0 --host ops.example.com",
            "needs a login",
        ),
        ("--listen [::]:0", "needs a login"),
        ("--listen 0.0.0.0:0 --user-header x-user", "--trusted-proxy"),
        ("--listen 127.0.0.1:0 --user-header x-user", "--secret-file"),
    ] {
        let complaint = rig.fails(2, &format!("console {flags}")).await?;
        assert!(complaint.contains(advice), "{complaint}");
    }
    Ok(())
}

#[tokio::test]
async fn without_a_login_it_answers_only_those_who_have_its_link() -> Result<()> {
    let rig = Rig::new().await?;
    let (console, other) = (
        rig.console("--allow-actions").await?,
        rig.console("").await?,
    );
    let stranger = Web::new(console.url.split('?').next().unwrap())?;
    for path in [
        "",
        "history",
        "api/status",
        "api/openapi.json",
        "nowhere",
        "assets/../history",
    ] {
        stranger
            .get(path)
            .await?
            .is(403, "link that the console printed");
    }
    stranger.post("api/pause", json!({})).await?.is(403, "");

    let secret_of = |url: &str| url.split_once("?token=").unwrap().1.to_owned();
    let secret = secret_of(&console.url);
    let opened = stranger
        .get(&format!("history?token={secret}&since=2020-01-01"))
        .await?;
    let set_cookie = opened.headers["set-cookie"].to_str()?;
    assert!(
        opened.status == 200 && !opened.text.contains(&secret),
        "{opened:?}"
    );
    assert!(set_cookie.contains("HttpOnly") && set_cookie.contains("SameSite"));
    let cookie = set_cookie.split(';').next().unwrap();

    let get = |path: &str| stranger.request(Method::GET, path);
    for wrong in ["", &secret[1..], &secret_of(&other.url)] {
        for request in [
            get(&format!("api/status?token={wrong}")),
            get("api/status").bearer_auth(wrong),
            get("api/status").header("cookie", cookie.replace(&secret, wrong)),
        ] {
            let answer = send(request).await?;
            assert!(
                answer.status == 403 && !answer.headers.contains_key("set-cookie"),
                "{answer:?}"
            );
        }
    }
    let cookies = format!("theirs=é; {cookie}; more=1");
    send(get("api/status").header("cookie", cookies.as_bytes()))
        .await?
        .json()?;
    assert!(rig.history().await?.is_empty());
    stranger
        .post(&format!("api/pause?token={secret}"), json!({}))
        .await?
        .json()?;
    assert_eq!(rig.history().await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_secret_is_asked_for_and_the_name_is_recorded() -> Result<()> {
    let (rig, folder) = (Rig::new().await?, scratch_folder("console")?);
    let file = folder.path().join("secret");
    let flags = format!("--allow-actions --secret-file {}", file.display());
    let utf16_without_mark = Vec::from_iter(SECRET.encode_utf16().flat_map(u16::to_le_bytes));
    let two_lines = format!("{SECRET}\n{SECRET}");
    for (bad, advice) in [
        (&b"\n"[..], "it is empty"),
        (b"short", "at least 16"),
        (two_lines.as_bytes(), "one line"),
        (&utf16_without_mark, "UTF-8"),
    ] {
        std::fs::write(&file, bad)?;
        let complaint = rig.fails(2, &format!("console {flags}")).await?;
        assert!(
            complaint.contains(advice) && !complaint.contains(SECRET),
            "{complaint}"
        );
    }

    std::fs::write(&file, format!("\u{feff}{SECRET} \r\n\r\n"))?;
    let console = rig.console(&flags).await?;
    let web = Web::new(&console.url)?;
    for path in ["", "history", "api/status", "api/openapi.json"] {
        let get = || web.request(Method::GET, path);
        let wrong = [
            get(),
            get().basic_auth("on-call", Some(&SECRET[1..])),
            get().basic_auth("", Some(SECRET)),
            get().bearer_auth("x"),
        ];
        for request in wrong {
            let answer = send(request).await?;
            answer.is(401, "not logged in");
            assert!(
                answer.headers["www-authenticate"]
                    .to_str()?
                    .starts_with("Basic")
            );
        }
        send(get().basic_auth("on-call", Some(SECRET)))
            .await?
            .is(200, "");
    }
    let post = |path| web.request(Method::POST, path).json(&json!({}));
    send(post("api/pause")).await?.is(401, "");
    send(post("api/pause").basic_auth("on-call", Some(SECRET)))
        .await?
        .json()?;
    send(post("api/resume").bearer_auth(SECRET)).await?.json()?;
    assert_eq!(
        rig.history().await?,
        ["on-call: pause, 1", "api: resume, 1"]
    );
    assert!(
        console.process.terminate().await?.success() && !console.process.log().contains(SECRET)
    );
    Ok(())
}

#[tokio::test]
async fn a_header_is_believed_only_from_the_trusted_proxy() -> Result<()> {
    let rig = Rig::new().await?;
    let flags = "--allow-actions --user-header X-User --trusted-proxy";
    let (behind, bypassed) = (
        rig.console(&format!("{flags} 127.0.0.0/30")).await?,
        rig.console(&format!("{flags} 127.0.0.9")).await?,
    );
    let pause = |url: &str| {
        anyhow::Ok(
            Web::new(url)?
                .request(Method::POST, "api/pause")
                .json(&json!({})),
        )
    };
    let refused = [
        pause(&bypassed.url)?
            .header("x-user", "on-call")
            .header("x-forwarded-for", "127.0.0.9"),
        pause(&behind.url)?,
        pause(&behind.url)?.header("x-user", ""),
        pause(&behind.url)?
            .header("x-user", "admin")
            .header("x-user", "on-call"),
    ];
    for request in refused {
        send(request).await?.is(403, "not logged in");
    }
    send(pause(&behind.url)?.header("x-user", "on-call"))
        .await?
        .json()?;
    assert_eq!(rig.history().await?, ["on-call: pause, 1"]);
    Ok(())
}

#[tokio::test]
async fn a_proxy_on_a_shared_machine_is_known_by_the_secret() -> Result<()> {
    let (rig, folder) = (Rig::new().await?, scratch_folder("console")?);
    let file = folder.path().join("secret");
    std::fs::write(&file, SECRET)?;
    let flags = format!(
        "--allow-actions --user-header X-User --secret-file {}",
        file.display()
    );
    let console = rig.console(&flags).await?;
    let web = Web::new(&console.url)?;
    let pause = || web.request(Method::POST, "api/pause").json(&json!({}));
    for request in [
        pause().header("x-user", "on-call"),
        pause().bearer_auth(SECRET),
    ] {
        send(request).await?.is(403, "not logged in");
    }
    send(pause().header("x-user", "on-call").bearer_auth(SECRET))
        .await?
        .json()?;
    assert_eq!(rig.history().await?, ["on-call: pause, 1"]);
    Ok(())
}
