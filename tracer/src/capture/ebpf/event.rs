//! Decodes what the probes send.

use std::{borrow::Cow, fs::File, os::unix::fs::FileExt};

use whodid_ebpf::event::{BY_ADDRESS, Header, Kind, MAX_FIELD, Tag};

use crate::gobin::Segment;

/// The read-only parts of the server's executable. A probe cannot read a page that the kernel has
/// dropped from memory, and such a page is where string constants are.
pub struct Constants {
    pub file: File,
    pub segments: Vec<Segment>,
    pub bias: u64,
}

impl Constants {
    fn read(&self, reference: &[u8]) -> Option<Vec<u8>> {
        let [address, len] =
            bytemuck::try_pod_read_unaligned::<[u64; 2]>(reference).ok().filter(|[_, len]| *len <= MAX_FIELD as u64)?;
        let offset =
            self.segments.iter().find_map(|segment| segment.file_offset(address.wrapping_sub(self.bias), len))?;
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }
}

pub struct ProbeEvent<'a> {
    pub kind: Kind,
    pub header: Header,
    pub fields: Vec<(Tag, Cow<'a, [u8]>)>,
}

impl<'a> ProbeEvent<'a> {
    /// A field that cannot be read, or is not text where it should be, is marked in `header.cut`.
    pub fn decode(bytes: &'a [u8], constants: Option<&Constants>) -> Option<Self> {
        let (header, mut body) = bytes.split_at_checked(size_of::<Header>())?;
        let mut header: Header = bytemuck::pod_read_unaligned(header);
        let mut fields = Vec::with_capacity(if body.is_empty() { 0 } else { 24 });
        while let Some((&[t0, t1, l0, l1], rest)) = body.split_first_chunk() {
            let (code, value);
            (code, (value, body)) =
                (u16::from_le_bytes([t0, t1]), rest.split_at_checked(u16::from_le_bytes([l0, l1]).into())?);
            let tag = Tag::from_code(code & !BY_ADDRESS)?;
            let value = if code & BY_ADDRESS == 0 {
                Some(value.into())
            } else {
                constants.and_then(|file| file.read(value)).map(Cow::Owned)
            };
            if value
                .as_ref()
                .is_none_or(|value| tag != Tag::Certificate && !value.is_ascii() && str::from_utf8(value).is_err())
            {
                header.cut |= tag.bit();
            }
            // Without its key, an extra's values would pass for those of the one before.
            fields.extend(
                value
                    .or_else(|| matches!(tag, Tag::UserExtraKey | Tag::AsExtraKey).then(Cow::default))
                    .map(|value| (tag, value)),
            );
        }
        Some(Self { kind: Kind::from_code(header.kind)?, header, fields })
    }

    pub fn bytes(&self, tag: Tag) -> Option<&[u8]> {
        self.fields.iter().find(|(found, _)| *found == tag).map(|(_, value)| &**value)
    }

    /// Empty if the field is absent.
    pub fn text(&self, tag: Tag) -> Cow<'_, str> {
        let bytes = self.bytes(tag).unwrap_or_default();
        // The strict check is several times quicker.
        str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
    }

    pub fn is_cut(&self, tag: Tag) -> bool {
        self.header.cut & tag.bit() != 0
    }

    pub fn has_flag(&self, flag: u16) -> bool {
        self.header.flags & flag != 0
    }
}

/// Makes the bytes that the probes would send, for tests and benchmarks.
pub fn encode(header: Header, fields: &[(u16, &[u8])]) -> Vec<u8> {
    let mut bytes = bytemuck::bytes_of(&header).to_vec();
    for (tag, value) in fields {
        bytes.extend([tag.to_le_bytes(), (value.len() as u16).to_le_bytes()].as_flattened());
        bytes.extend(*value);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_unreadable_field_is_cut_and_not_empty() {
        let bytes =
            encode(Header::default(), &[(Tag::UserName as u16 | BY_ADDRESS, &[1; 16]), (Tag::Verb as u16, b"get")]);
        let event = ProbeEvent::decode(&bytes, None).unwrap();
        assert!(event.is_cut(Tag::UserName) && event.bytes(Tag::UserName).is_none());
        assert!(!event.is_cut(Tag::Verb) && event.text(Tag::Verb) == "get");
    }

    #[test]
    fn a_constant_is_read_from_the_executable() {
        let mut file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut file, b"....system:anonymous").unwrap();
        let constants = Constants {
            file,
            segments: vec![Segment { address: 0x1000, offset: 4, len: 16, writable: false, executable: false }],
            bias: 0x50_0000,
        };
        let name = |len: u64| {
            let bytes = encode(
                Header::default(),
                &[(Tag::UserName as u16 | BY_ADDRESS, bytemuck::bytes_of(&[0x50_1000, len]))],
            );
            ProbeEvent::decode(&bytes, Some(&constants)).unwrap().text(Tag::UserName).into_owned()
        };
        assert_eq!(name(16), "system:anonymous");
        assert_eq!(name(17), "");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn fields_come_back_and_a_cut_event_loses_some(
            fields in prop::collection::vec((0..Tag::ALL.len() as u16, prop::collection::vec(any::<u8>(), 0..40)), 1..8),
            missing in 1..40usize,
        ) {
            let fields: Vec<_> = fields.iter().map(|(tag, value)| (*tag, value.as_slice())).collect();
            let bytes = encode(Header::default(), &fields);
            let whole = ProbeEvent::decode(&bytes, None).unwrap();
            prop_assert!(whole.fields.iter().map(|(tag, value)| (*tag as u16, &**value)).eq(fields.iter().copied()));
            prop_assert!(ProbeEvent::decode(&bytes[..bytes.len() - missing], None).is_none_or(|cut| cut.fields.len() < fields.len()));
        }
    }
}
