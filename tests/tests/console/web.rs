//! Requests to a console, as a program or a browser would send them.

use anyhow::{Context, Result, ensure};
use oncebox_harness::eventually;
use reqwest::{Client, Method, RequestBuilder, StatusCode, header::HeaderMap};
use serde_json::Value;

#[derive(Clone)]
pub(crate) struct Web {
    client: Client,
    /// Ends with a slash.
    pub(crate) root: String,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    /// After redirects.
    pub(crate) url: String,
    pub(crate) text: String,
}

impl Web {
    /// If the address is a secret link, every request has its secret.
    pub(crate) fn new(address: &str) -> Result<Self> {
        let (root, mut headers) = (
            address.split('?').next().unwrap_or(address),
            HeaderMap::new(),
        );
        if let Some((_, secret)) = address.split_once("?token=") {
            headers.insert("authorization", format!("Bearer {secret}").parse()?);
        }
        Ok(Self {
            client: Client::builder()
                .no_proxy()
                .default_headers(headers)
                .build()?,
            root: root.to_owned(),
        })
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let path = path.strip_prefix(&self.root).unwrap_or(path);
        self.client.request(method, format!("{}{path}", self.root))
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Answer> {
        send(self.request(Method::GET, path)).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Result<Answer> {
        send(self.request(Method::POST, path).json(&body)).await
    }

    /// A form of the console's own pages.
    pub(crate) fn form(&self, path: &str, fields: &str) -> RequestBuilder {
        let request = self
            .request(Method::POST, path)
            .header("sec-fetch-site", "same-origin");
        request
            .header("content-type", "application/x-www-form-urlencoded")
            .body(fields.to_owned())
    }

    /// Has an action counted, waits for this question, and returns the action's address.
    pub(crate) async fn count(&self, query: &str, question: &str) -> Result<String> {
        let page = send(self.form(&format!("count?{query}"), "")).await?.url;
        self.shows(&page, question).await?;
        Ok(page)
    }

    pub(crate) async fn confirm(&self, page: &str, outcome: &str) -> Result<()> {
        send(self.form(page, "reason=a+test")).await?;
        self.shows(page, outcome).await
    }

    pub(crate) async fn shows(&self, path: &str, text: &str) -> Result<()> {
        eventually(&format!("{path} shows {text:?}"), || async {
            let page = self.get(path).await?.text;
            ensure!(page.contains(text), "{page}");
            Ok(true)
        })
        .await
    }
}

pub(crate) async fn send(request: RequestBuilder) -> Result<Answer> {
    let response = request.send().await?;
    Ok(Answer {
        status: response.status(),
        headers: response.headers().clone(),
        url: response.url().to_string(),
        text: response.text().await?,
    })
}

impl Answer {
    pub(crate) fn json(&self) -> Result<Value> {
        ensure!(self.status.is_success(), "{self:?}");
        serde_json::from_str(&self.text).with_context(|| self.text.clone())
    }

    #[track_caller]
    pub(crate) fn is(&self, status: u16, text: &str) {
        assert!(
            self.status == status && self.text.contains(text),
            "no {status} with {text:?}: {self:?}"
        );
    }
}
