//! The style, the script and the icon, from inside the binary.

use std::future::ready;

use axum::{Router, http::header, routing::get};

const STYLE: &str = concat!(
    include_str!("../assets/style/base.css"),
    include_str!("../assets/style/layout.css"),
    include_str!("../assets/style/controls.css"),
    include_str!("../assets/style/tables.css"),
    include_str!("../assets/style/overview.css"),
    include_str!("../assets/style/trace.css"),
    include_str!("../assets/style/narrow.css"),
);
const FILES: [(&str, &str, &str); 3] = [
    ("/assets/console.css", "text/css; charset=utf-8", STYLE),
    (
        "/assets/console.js",
        "text/javascript; charset=utf-8",
        include_str!("../assets/console.js"),
    ),
    (
        "/assets/icon.svg",
        "image/svg+xml",
        include_str!("../assets/icon.svg"),
    ),
];

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES
        .into_iter()
        .fold(Router::new(), |router, (path, kind, text)| {
            // Briefly, so that an upgrade's pages soon get their own style.
            let headers = [
                (header::CONTENT_TYPE, kind),
                (header::CACHE_CONTROL, "private, max-age=60"),
            ];
            router.route(path, get(move || ready((headers, text))))
        })
}
