//! The page's files, which are inside the executable. Their source is in `tracer/web/`.

use axum::{
    extract::Path,
    response::{IntoResponse, Response},
};
use http::{StatusCode, header};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

macro_rules! file {
    ($name:literal, $content_type:expr) => {
        ($name, $content_type, include_str!(concat!("../../web/", $name)))
    };
}

/// Each file's name, type and content.
const FILES: &[(&str, &str, &str)] = &[
    file!("theme.css", STYLE),
    file!("answers.css", STYLE),
    file!("pictures.css", STYLE),
    file!("page.css", STYLE),
    file!("icon.svg", "image/svg+xml"),
    file!("activity.js", SCRIPT),
    file!("answer.js", SCRIPT),
    file!("canvas.js", SCRIPT),
    file!("clock.js", SCRIPT),
    file!("dom.js", SCRIPT),
    file!("filters.js", SCRIPT),
    file!("lanes.js", SCRIPT),
    file!("page.js", SCRIPT),
    file!("theme.js", SCRIPT),
    file!("timeline.js", SCRIPT),
];

pub async fn serve(Path((_, name)): Path<(String, String)>) -> Response {
    let file = FILES.iter().find(|(own, ..)| *own == name);
    file.map(|(_, content_type, content)| ([(header::CONTENT_TYPE, *content_type)], *content))
        .ok_or(StatusCode::NOT_FOUND)
        .into_response()
}
