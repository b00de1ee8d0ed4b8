//! Why the database turned a statement down, and what to do about it.

use http::StatusCode;

use super::endpoint::{Endpoint, PASSWORD, PASSWORD_FILE, USER};

/// So much of the server's own words is repeated.
const MOST_QUOTED: usize = 300;

// The codes are those of src/Common/ErrorCodes.cpp.
const UNKNOWN_TABLE: u32 = 60;
const UNKNOWN_DATABASE: u32 = 81;
const READONLY: u32 = 164;
const UNKNOWN_USER: u32 = 192;
const WRONG_PASSWORD: u32 = 193;
const REQUIRED_PASSWORD: u32 = 194;
const TABLE_IS_READ_ONLY: u32 = 242;
const ACCESS_DENIED: u32 = 497;
const AUTHENTICATION_FAILED: u32 = 516;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    status: StatusCode,
    /// `None` if the answer was not ClickHouse's own.
    pub code: Option<u32>,
    message: String,
}

/// An old server has the code only in its text.
fn code_in(text: &str) -> Option<u32> {
    text.strip_prefix("Code: ")?.split(['.', ',']).next()?.parse().ok()
}

impl Refusal {
    /// What is not ClickHouse may repeat our headers, so only its status is kept.
    pub(super) fn new(endpoint: &Endpoint, status: StatusCode, code: Option<u32>, text: &str) -> Self {
        let code = code.or_else(|| code_in(text));
        let words = text.split_once("DB::Exception: ").map_or(text, |(_, words)| words).lines().next();
        let words = words.map_or("", |words| words[..words.floor_char_boundary(MOST_QUOTED)].trim_end());
        let user = endpoint.user();
        let login =
            format!("it refused the user {user} or the password; check {USER}, and {PASSWORD} or {PASSWORD_FILE}");
        let message = match code {
            Some(UNKNOWN_USER | WRONG_PASSWORD | REQUIRED_PASSWORD | AUTHENTICATION_FAILED) => login,
            None if status == StatusCode::UNAUTHORIZED => login,
            Some(ACCESS_DENIED) => {
                format!("the user {user} lacks a right; a writer needs INSERT, and a reader SELECT: {words}")
            }
            Some(READONLY | TABLE_IS_READ_ONLY) => format!("it is read-only, for the user {user} or for all: {words}"),
            Some(UNKNOWN_TABLE | UNKNOWN_DATABASE) => {
                format!("a table is missing; create it as `whodid clickhouse-schema` prints it: {words}")
            }
            Some(code) => format!("it answered with error {code}: {words}"),
            None if status == StatusCode::PAYLOAD_TOO_LARGE => {
                format!("it answered {status}; raise the limit of the proxy before it")
            }
            None => format!(
                "it answered {status}, and not as ClickHouse does; check any proxy, and that the port is for HTTP, such as 8123 or 8443"
            ),
        };
        Self { status, code, message }
    }

    /// Whether a smaller insert might pass.
    pub fn is_of_size(&self) -> bool {
        self.status == StatusCode::PAYLOAD_TOO_LARGE
    }

    pub(super) fn is_for_lack_of_right(&self) -> bool {
        matches!(self.code, Some(ACCESS_DENIED | READONLY))
    }
}
