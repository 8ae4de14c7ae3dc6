//! LLVM's `OffloadBinary` container, which some link steps leave around an image.

const MAGIC: [u8; 4] = [0x10, 0xff, 0x10, 0xad];

/// The image inside a container. Anything else is returned whole, for the plugins to judge.
pub fn payload(bytes: &[u8]) -> &[u8] {
    let inside = || {
        let entry = bytes.get(word(bytes, 16)?..)?;
        bytes.get(word(entry, 24)?..)?.get(..word(entry, 32)?)
    };
    bytes.starts_with(&MAGIC).then(inside).flatten().unwrap_or(bytes)
}

/// The images in a row of containers, which may have padding between them.
pub fn payloads(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        rest = &rest[rest.windows(MAGIC.len()).position(|bytes| bytes == MAGIC)?..];
        let container;
        (container, rest) = rest.split_at(word(rest, 8)?.clamp(MAGIC.len(), rest.len()));
        Some(payload(container))
    })
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(usize::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
