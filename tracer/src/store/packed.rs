//! Text that is usually a UUID, in fewer bytes.

use anyhow::Result;
use uuid::{Uuid, fmt::Hyphenated};

/// This byte starts a packed UUID. It occurs in no UTF-8.
const PACKED: u8 = 0xff;

/// `None` unless it is a UUID as Kubernetes writes them. Any other text is stored as it is.
pub fn pack(text: &str) -> Option<[u8; 17]> {
    let is_usual =
        text.len() == Hyphenated::LENGTH && !text.bytes().fold(false, |any, byte| any | byte.is_ascii_uppercase());
    let id = is_usual.then(|| Uuid::try_parse(text).ok())??;
    let mut packed = [PACKED; 17];
    packed[1..].copy_from_slice(id.as_bytes());
    Some(packed)
}

pub fn unpack(bytes: Vec<u8>) -> Result<String> {
    Ok(if let [PACKED, id @ ..] = bytes.as_slice() {
        Uuid::from_slice(id)?.to_string()
    } else {
        String::from_utf8(bytes)?
    })
}
