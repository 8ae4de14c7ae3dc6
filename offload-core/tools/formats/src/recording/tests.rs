//! `version-1.rec` stands for users' recordings. It is never made again, and must always be read.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::*;
use anyhow::Result;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/recording/version-1.rec");
const IMAGE: &[u8] = b"stands for an image";

fn manifest() -> Manifest {
    let region =
        |name: Option<&str>, address, size| Region { name: name.map(Into::into), address, size };
    Manifest {
        kernel: "__omp_offloading_1_2_main_l3".into(),
        location: Some("main.c:3:1".into()),
        launch: 4,
        device: Device { number: 1, name: "GPU".into(), architecture: "sm_90".into() },
        convention: Convention::EnvironmentFirst,
        arguments: vec![0x2f_fff0, usize::MAX],
        argument_names: Vec::new(),
        asked: Geometry { threads: [64, 0, 0], ..Geometry::default() },
        trips: 500,
        execution: Execution::Gpu(Geometry {
            blocks: [8, 1, 1],
            threads: [64, 1, 1],
            shared_bytes: 16,
            fallback: Fallback::Abort,
        }),
        host_functions: vec![HostFunction {
            symbol: "f".into(),
            is_table: false,
            address: 0x400,
            size: 8,
        }],
        libraries: Vec::new(),
        anchors: vec![Anchor {
            symbol: "g".into(),
            symbol_address: 0x1010,
            address: 0x1000,
            size: 64,
        }],
        // The second lies across a boundary of pieces, and the third is all zeros.
        regions: vec![
            region(Some("g"), 0x1010, 4),
            region(Some("a[0:8]"), 0x2f_fff0, 32),
            region(None, 0x40_0000, 4096),
        ],
    }
}

fn input(address: usize) -> u8 {
    if address < 0x40_0000 { address as u8 } else { 0 }
}

/// One piece is unchanged, and one becomes zeros.
fn output(address: usize) -> u8 {
    match address {
        0x1010..0x1014 => 0,
        0x30_0008 => 0xee,
        _ => input(address),
    }
}

fn bytes(piece: Piece, value: fn(usize) -> u8) -> Vec<u8> {
    (piece.address..piece.address + piece.size).map(value).collect()
}

fn check(path: &Path) -> Result<()> {
    let recording = Recording::open(path)?;
    assert_eq!(recording.manifest, manifest());
    assert_eq!((&recording.image[..], recording.nanoseconds), (IMAGE, Some(1234)));
    let mut sizes = Vec::new();
    let mut expect = |value, piece: Piece, found: &mut [u8]| {
        sizes.push(piece.size);
        assert_eq!(found, bytes(piece, value));
        Ok(())
    };
    recording.for_each_input(|piece, found| expect(input, piece, found))?;
    recording.for_each_output(|piece, found| expect(output, piece, found))?;
    assert_eq!(sizes, [4, 16, 16, 4096].repeat(2));
    Ok(())
}

#[test]
fn version_1_is_read() -> Result<()> {
    check(STORED.as_ref())
}

#[test]
fn what_is_written_is_read_and_replaces_nothing() -> Result<()> {
    let (folder, manifest) = (tempfile::tempdir()?, manifest());
    let stem = folder.path().join("kernel");
    let memory = |value| {
        move |piece, buffer: &mut [u8]| {
            buffer.copy_from_slice(&bytes(piece, value));
            Ok(())
        }
    };
    for _ in 0..2 {
        let unfinished = Unfinished::create(&stem, &manifest, IMAGE, memory(input))?;
        assert_eq!(Recording::open(&stem.with_extension("unfinished"))?.nanoseconds, None);
        check(&unfinished.finish(1234, memory(output))?)?;
    }
    assert_eq!(folder.path().read_dir()?.count(), 2);
    Ok(())
}

#[test]
fn every_cut_and_every_changed_byte_is_noticed() -> Result<()> {
    let (folder, whole) = (tempfile::tempdir()?, fs::read(STORED)?);
    let path = folder.path().join("damaged.rec");
    let file = fs::File::create(&path)?;
    let refusal = |bytes: &[u8]| {
        file.write_all_at(bytes, 0).and(file.set_len(bytes.len() as u64)).expect("room for a file");
        format!("{:#}", Recording::open(&path).err().expect("a refusal"))
    };
    for position in 0..whole.len() {
        assert!(refusal(&whole[..position]).contains("cut short"));
        let mut changed = whole.clone();
        changed[position] ^= 2;
        let expected = ["not a recording", "use a newer offload-rs", "damaged"];
        let expected = expected[usize::from(position >= 8) + usize::from(position >= 12)];
        assert!(refusal(&changed).contains(expected), "at byte {position}");
    }
    assert!(refusal(&[&whole[..], b"\n"].concat()).contains("bytes follow its end"));
    Ok(())
}
