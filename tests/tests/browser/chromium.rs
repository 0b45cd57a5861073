//! A headless Chromium, used as a person would use it.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use fantoccini::{Client, ClientBuilder, Locator, elements::Element};
use hyper_util::client::legacy::connect::HttpConnector;
use oncebox_harness::{Process, eventually, free_port, scratch_folder};
use serde_json::{Value, json};

pub(crate) struct Browser {
    pub(crate) tab: Client,
    root: String,
    /// Where ChromeDriver takes the commands of this session.
    session: String,
    /// Chromium is in its process group, and ends with it.
    _driver: Process,
    _profile: tempfile::TempDir,
}

impl Browser {
    /// Opens the link that the console has printed.
    pub(crate) async fn open(link: &str) -> Result<Self> {
        let (port, profile) = (free_port()?, scratch_folder("chromium")?);
        let mut command = Command::new("chromedriver");
        command
            .arg(format!("--port={port}"))
            .env("TMPDIR", profile.path());
        let driver = Process::spawn("chromedriver", command)
            .context("run `apt install chromium chromium-driver`")?;
        driver.wait_for_log("started successfully").await?;
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            // So that it can reach nothing but the test's own servers.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,900",
        ];
        // Chromium's sandbox refuses root.
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let capabilities = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let address = format!("http://127.0.0.1:{port}");
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let tab = builder
            .capabilities(serde_json::from_value(capabilities)?)
            .connect(&address)
            .await?;
        let session = format!(
            "{address}/session/{}",
            tab.session_id().await?.context("no session")?
        );
        tab.goto(link).await?;
        let shown = tab.current_url().await?;
        ensure!(
            link.contains("?token=") && shown.query().is_none(),
            "{link} led to {shown}"
        );
        Ok(Self {
            tab,
            root: shown.join("/")?.to_string(),
            session,
            _driver: driver,
            _profile: profile,
        })
    }

    pub(crate) async fn go(&self, path: &str) -> Result<()> {
        Ok(self.tab.goto(&format!("{}{path}", self.root)).await?)
    }

    pub(crate) async fn text(&self) -> Result<String> {
        Ok(self.tab.find(Locator::Css("body")).await?.text().await?)
    }

    /// Waits for the page to show this. It does not reload it.
    pub(crate) async fn sees(&self, text: &str) -> Result<()> {
        eventually(&format!("the page shows {text:?}"), || async {
            let shown = self.text().await?;
            ensure!(shown.contains(text), "{shown}");
            Ok(true)
        })
        .await
    }

    /// Follows the first link or presses the first button with this label.
    pub(crate) async fn click(&self, label: &str) -> Result<()> {
        self.leave_by(&format!("(//a | //button)[normalize-space() = '{label}']"))
            .await
    }

    /// The same, for a label that the header has too.
    pub(crate) async fn click_in_main(&self, label: &str) -> Result<()> {
        self.leave_by(&format!("//main//a[normalize-space() = '{label}']"))
            .await
    }

    /// The same, in the row that has this text.
    pub(crate) async fn click_in(&self, row: &str, label: &str) -> Result<()> {
        self.leave_by(&format!(
            "//tr[contains(., '{row}')]//*[self::a or self::button][normalize-space() = '{label}']"
        ))
        .await
    }

    /// Ticks the box of the row or the label that has this text.
    pub(crate) async fn tick(&self, text: &str) -> Result<()> {
        let path = format!("(//tr | //label)[contains(., '{text}')]//input[@type = 'checkbox']");
        Ok(self.find(&path).await?.click().await?)
    }

    pub(crate) async fn fill(&self, name: &str, text: &str) -> Result<()> {
        let field = self.find(&format!("//input[@name = '{name}']")).await?;
        field.clear().await?;
        Ok(field.send_keys(text).await?)
    }

    /// Confirms the action that the page asks about, and waits for its outcome.
    pub(crate) async fn confirm(&self, what: &str, reason: &str, outcome: &str) -> Result<()> {
        self.sees(&format!("{what}?")).await?;
        self.fill("reason", reason).await?;
        self.click(what).await?;
        self.sees(outcome).await
    }

    pub(crate) async fn run(&self, script: &str) -> Result<Value> {
        Ok(self.tab.execute(script, Vec::new()).await?)
    }

    pub(crate) async fn resize(&self, width: u64, height: u64) -> Result<()> {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.ask_chromium("Emulation.setDeviceMetricsOverride", size)
            .await
    }

    /// Makes the window this wide and this high, in a light or a dark theme.
    pub(crate) async fn emulate(&self, width: u64, height: u64, theme: &str) -> Result<()> {
        self.resize(width, height).await?;
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] });
        self.ask_chromium("Emulation.setEmulatedMedia", media).await
    }

    pub(crate) async fn screenshot(&self, file: &Path) -> Result<()> {
        Ok(std::fs::write(file, self.tab.screenshot().await?)?)
    }

    /// Fails on a script's error, and on whatever the content security policy has blocked.
    pub(crate) async fn has_no_complaints(&self) -> Result<()> {
        let log = self
            .ask_driver("se/log", json!({ "type": "browser" }))
            .await?;
        let entries = log["value"].as_array().context("no log")?.iter();
        let errors: Vec<_> = entries
            .filter(|entry| entry["source"] != "network" && entry["level"] == "SEVERE")
            .collect();
        ensure!(errors.is_empty(), "{errors:#?}");
        Ok(())
    }

    async fn ask_chromium(&self, command: &str, params: Value) -> Result<()> {
        let body = json!({ "cmd": command, "params": params });
        self.ask_driver("goog/cdp/execute", body).await.map(drop)
    }

    async fn ask_driver(&self, path: &str, body: Value) -> Result<Value> {
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()?
            .post(format!("{}/{path}", self.session));
        Ok(request
            .json(&body)
            .send()
            .await?
            .error_for_status()?
            .json()
            .await?)
    }

    async fn find(&self, path: &str) -> Result<Element> {
        let found = self.tab.wait().for_element(Locator::XPath(path)).await;
        found.with_context(|| format!("nothing on the page is {path}"))
    }

    /// A click returns before the next page has come.
    async fn leave_by(&self, path: &str) -> Result<()> {
        let element = self.find(path).await?;
        self.run("window.isOld = true").await?;
        element.click().await?;
        let has_left = "return !window.isOld && document.readyState == 'complete'";
        eventually(&format!("{path} leads on"), || async {
            Ok(self.run(has_left).await? == true)
        })
        .await
    }
}
