//! Kernel events, in any order, from decoding to every form of output.
#![no_main]

use whodid::{
    capture::ebpf::{
        assemble::Assembler,
        event::{ProbeEvent, encode},
    },
    diff::{Differ, Values},
    k8s::uri::Redaction,
    pipeline::sanitize,
    record::{Origin, Record},
    render::Format,
};
use whodid_ebpf::{
    contents::Piece,
    event::{Header, RequestId},
};

/// Small numbers, so that events belong together; then the code and the flags, the time, the cut bits and the fields.
type Sketch<'a> = ([u8; 5], [u16; 2], u64, u32, Vec<(u8, &'a [u8])>);

/// The same for a piece of an object, then its bytes.
type PieceSketch<'a> = ([u8; 4], &'a [u8]);

libfuzzer_sys::fuzz_target!(|input: (Vec<Sketch>, Vec<PieceSketch>, &[u8])| {
    let (sketches, pieces, noise) = input;
    let events =
        sketches.iter().map(|([kind, context, goroutine, depth, losses], [code, flags], time, cut, fields)| {
            let header = Header {
                request: RequestId { context: u64::from(context % 3), started: u64::from(context / 3) << 57 },
                time: *time,
                losses: u64::from(losses % 2),
                cut: u64::from(*cut),
                goroutine: u64::from(goroutine % 2),
                revision: *time,
                kind: u16::from(kind % 7),
                code: if kind % 7 >= 4 { *code } else { code % 4 },
                depth: u16::from(depth % 4),
                flags: *flags,
            };
            encode(header, &fields.iter().map(|(tag, value)| (u16::from(tag % 34), *value)).collect::<Vec<_>>())
        });
    let mut assembler =
        Assembler::new(Origin::default(), "/", Some(Differ { schema: Default::default(), values: Values::Safe }));
    for ([goroutine, side, offset, more], bytes) in pieces {
        let offset = u64::from(offset % 3);
        let total = offset + bytes.len() as u64 + u64::from(more % 3);
        let piece =
            Piece { goroutine: u64::from(goroutine % 2), side: u64::from(side % 2), offset, total, ..Piece::default() };
        assembler.describer.copies.add(piece, bytes);
    }
    for bytes in events.chain([noise.into()]) {
        ProbeEvent::decode(&bytes, None).inspect(|event| assembler.add(event));
    }
    assembler.finish_all(u64::MAX);
    for record in &mut assembler.records {
        if let Record::Request(request) = record {
            sanitize(request, Redaction::On);
        }
        for format in [Format::Text, Format::Json, Format::Audit] {
            let mut line = vec![];
            format.write(&mut line, record).unwrap();
            // Nothing that a caller sends may start a line of its own.
            assert!(!line.trim_ascii_end().contains(&b'\n'));
            if format == Format::Json {
                assert_eq!(&serde_json::from_slice::<Record>(&line).unwrap(), &*record);
            }
        }
    }
});
