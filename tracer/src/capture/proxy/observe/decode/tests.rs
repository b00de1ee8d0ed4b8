use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;
use serde_json::json;

use super::*;

const JSON: Encoding = Encoding { syntax: Some(Syntax::Json), gzip: false };

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(vec![], Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_custom_resource_cannot_pose_as_a_status_or_a_list() {
    let body =
        json!({"apiVersion": "example.com/v1", "kind": "Status", "metadata": {"name": "a"}, "items": 3, "message": {}});
    let document = JSON.decode(body.to_string().as_bytes(), Shape::Object).unwrap();
    assert_eq!((document.is_status, document.objects[0].name.as_deref()), (false, Some("a")));
}

#[test]
fn a_dry_run_that_the_server_may_read_otherwise_is_not_believed() {
    assert_eq!(JSON.decode(br#"{"dryRun": ["All"], "dryRun": []}"#, Shape::DeleteOptions), None);
    assert_eq!(JSON.decode(br#"{"DryRun": ["All"]}"#, Shape::DeleteOptions), Some(Document::default()));
}

#[test]
fn inflating_is_bounded() {
    let padded = |len| gzip(&[br#"{"metadata": {"name": "a"}}"#.to_vec(), vec![b' '; len]].concat());
    let encoding = Encoding { gzip: true, ..JSON };
    assert!(encoding.decode(&padded(1000), Shape::Object).is_some());
    assert!(encoding.decode(&padded(MAX_INFLATED as usize), Shape::Object).is_none());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_name_comes_back_and_no_cut_body_gives_another(name in "\\PC{1,20}", keep in 0..60usize) {
        let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
        let text = json!({"metadata": {"name": name}}).to_string().into_bytes();
        let binary = [b"k8s\0".to_vec(), field(2, &field(1, &field(1, name.as_bytes())))].concat();
        for (syntax, gzip, body) in [(Syntax::Json, false, text.clone()), (Syntax::Json, true, gzip(&text)), (Syntax::Yaml, false, text), (Syntax::Protobuf, false, binary)] {
            let read = |bytes| Encoding { syntax: Some(syntax), gzip }.decode(bytes, Shape::Object).and_then(|mut document| document.objects.pop()?.name);
            prop_assert_eq!(read(&body), Some(name.clone()));
            prop_assert!(read(&body[..keep.min(body.len())]).is_none_or(|read| read == name));
        }
    }
}
