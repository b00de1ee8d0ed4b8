//! Text that is usually a UUID, in fewer bytes.

use anyhow::Result;
use uuid::Uuid;

/// This byte starts a packed UUID. It occurs in no UTF-8.
const PACKED: u8 = 0xff;

pub fn pack(text: &str) -> Vec<u8> {
    match Uuid::try_parse(text) {
        Ok(id) if id.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == text => {
            [&[PACKED], id.as_bytes().as_slice()].concat()
        }
        _ => text.into(),
    }
}

pub fn unpack(bytes: Vec<u8>) -> Result<String> {
    Ok(if let [PACKED, id @ ..] = bytes.as_slice() {
        Uuid::from_slice(id)?.to_string()
    } else {
        String::from_utf8(bytes)?
    })
}
