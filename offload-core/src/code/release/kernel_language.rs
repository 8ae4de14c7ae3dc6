//! The arguments that `llvmLaunchKernel` gets for a `<<<>>>` launch.
//!
//! They come in one of two forms, and with no version:
//!
//! - clang 20 to 22 pass `{u64 size, bytes, null}`. The bytes are packed as the kernel takes them,
//!   and may end in padding.
//! - clang 23 passes `{u32 count, pointers}`, with a pointer to each value. The four bytes after
//!   the count, and the word after the structure, hold whatever was on the stack.
//!
//! The kernel's own parameters decide, since their count is less than their size unless each is one
//! byte. Failing that, clang 23's first pointer leads into the stack frame that holds the structure.

use anyhow::{Result, anyhow, bail, ensure};
use plugin_abi::extension::Parameter;

/// Far above the 32 KiB that any GPU allows.
const MAX_BYTES: usize = 1 << 20;
/// The most that lies between the structure and the values, in the frame of the function that launches.
const MAX_FRAME: usize = 64 << 10;

/// Fills `words` with the packed arguments, and returns their size in bytes.
///
/// # Safety
/// `structure` is null or a compiler's, and `parameters` are those of its kernel.
pub unsafe fn pack(
    structure: *const [usize; 3],
    parameters: Result<&[Parameter], &plugin_abi::Error>,
    words: &mut Vec<u64>,
) -> Result<usize> {
    words.clear();
    if structure.is_null() {
        return Ok(0);
    }
    // SAFETY: the caller's promise. The structure is on a stack, so the word after it can be read.
    let [head, data, tail] = unsafe { structure.read_volatile() };
    let count = head as u32 as usize;
    let size = match parameters {
        Ok(list) => list.iter().map(|each| each.offset + each.size).max().unwrap_or(0),
        Err(_) => head,
    };
    if count == 0 && parameters.map_or(true, <[_]>::is_empty) {
        return Ok(0);
    }
    let may_be_packed = (size..MAX_BYTES).contains(&head);
    let may_be_list = parameters.map_or(true, |list| list.len() == count) && {
        // SAFETY: in either form this is an aligned word of the stack.
        let first = || unsafe { (data as *const usize).read_volatile() };
        let is_in_frame =
            || data.is_multiple_of(8) && first().abs_diff(structure.addr()) < MAX_FRAME;
        !may_be_packed || is_in_frame()
    };
    // SAFETY: the form that is read is the one that the structure has.
    unsafe {
        match (may_be_packed, may_be_list, parameters) {
            (true, false, _) => copy([(data, Parameter { offset: 0, size })], size, words)?,
            (true, true, _) if tail == 0 => bail!(
                "its arguments could be those of clang 22 or of clang 23\n  \
                 help: give the kernel a first parameter that is wider than a byte, and is no \
                 pointer to the host's stack"
            ),
            (_, true, Ok(list)) => {
                let values = std::slice::from_raw_parts(data as *const usize, count);
                copy(values.iter().copied().zip(list.iter().copied()), size, words)?;
            }
            (_, true, Err(error)) => {
                return Err(anyhow!("{error}").context("clang 23's arguments cannot be laid out"));
            }
            (false, false, _) => bail!(
                "its arguments do not fit its parameters\n  \
                 help: rebuild the program, so that host and device code come from the same source"
            ),
        }
    }
    Ok(size)
}

/// # Safety
/// Each address has as many bytes as its parameter, which lies within `size`.
unsafe fn copy(
    values: impl IntoIterator<Item = (usize, Parameter)>,
    size: usize,
    words: &mut Vec<u64>,
) -> Result<()> {
    ensure!(size < MAX_BYTES, "it takes {size} bytes of arguments, and the limit is {MAX_BYTES}");
    words.resize(size.div_ceil(size_of::<u64>()), 0);
    for (value, Parameter { offset, size }) in values {
        // SAFETY: the caller's promise.
        unsafe { words.as_mut_ptr().cast::<u8>().add(offset).copy_from(value as *const u8, size) };
    }
    Ok(())
}

/// The scenarios launch real programs. Here the stack's leftovers are chosen.
#[cfg(test)]
mod tests {
    use super::*;

    const MIXED: [Parameter; 2] =
        [Parameter { offset: 0, size: 8 }, Parameter { offset: 8, size: 2 }];
    const BYTES: [Parameter; 2] =
        [Parameter { offset: 0, size: 1 }, Parameter { offset: 1, size: 1 }];

    fn packed(
        structure: [usize; 3],
        parameters: Option<&[Parameter]>,
    ) -> Result<(Vec<u64>, usize)> {
        let (mut words, unlisted) = (Vec::new(), plugin_abi::Error::unsupported("no list"));
        // SAFETY: each test passes a structure in one of the two forms.
        let size = unsafe { pack(&raw const structure, parameters.ok_or(&unlisted), &mut words) }?;
        Ok((words, size))
    }

    fn address<T>(value: &T) -> usize {
        std::ptr::from_ref(value) as usize
    }

    #[test]
    fn pointers_are_followed_whatever_lies_around_the_count() -> Result<()> {
        let (wide, short, bytes) = (7u64, 9u16, [3u8, 4]);
        let (mixed, narrow) = ([address(&wide), address(&short)], bytes.each_ref().map(address));
        for (padding, tail) in [(0, 0), (0, 1), (0xdead << 32, 0)] {
            let structure = [2 | padding, address(&mixed), tail];
            assert_eq!(packed(structure, Some(&MIXED))?, (vec![7, 9], 10));
            assert!(packed(structure, None).is_err());
            let result = packed([2 | padding, address(&narrow), tail], Some(&BYTES));
            assert_eq!(result.ok(), (padding | tail != 0).then(|| (vec![0x0403], 2)));
        }
        Ok(())
    }

    #[test]
    fn packed_bytes_lose_their_padding() -> Result<()> {
        let bytes = [7u64, 0xffff_0009];
        assert_eq!(packed([16, address(&bytes), 0], Some(&MIXED))?, (vec![7, 9], 10));
        assert_eq!(packed([16, address(&bytes), 0], None)?, (bytes.to_vec(), 16));
        assert_eq!(packed([2, address(&bytes), 0], Some(&BYTES))?, (vec![7], 2));
        assert!(packed([8, address(&bytes), 0], Some(&MIXED)).is_err());
        Ok(())
    }
}
