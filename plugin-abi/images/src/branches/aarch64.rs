//! 64-bit Arm.

use super::Step;

/// How many instructions may lie between the two that make an address.
const FARTHEST_PARTNER: usize = 64;

/// `None` if the instruction at the start of `bytes` may lead anywhere. Every instruction is one
/// word, and all that branch are in one group of the encoding, so this needs no decoder.
pub fn step(bytes: &[u8], address: u64) -> Option<Step> {
    const RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];
    let mut words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let word = words.next()?;
    let is = |mask: u32, value: u32| word & mask == value;
    let signed =
        |lowest: u32, bits: u32| i64::from((word << (32 - lowest - bits)) as i32 >> (32 - bits));
    let target = |lowest, bits| Some(address.wrapping_add_signed(4 * signed(lowest, bits)));
    let offset = signed(5, 19) << 2 | i64::from(word >> 29 & 3);
    let mut step = Step { next: Some(address + 4), ..Step::default() };
    match word {
        // ret, brk, udf
        _ if RETURNS.contains(&word) || is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => {
            step.next = None;
        }
        // b
        _ if is(0xfc00_0000, 0x1400_0000) => (step.next, step.branch) = (None, target(0, 26)),
        // bl
        _ if is(0xfc00_0000, 0x9400_0000) => (step.is_call, step.branch) = (true, target(0, 26)),
        // b.cond, cbz, cbnz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            step.branch = target(5, 19);
        }
        // tbz, tbnz
        _ if is(0x7e00_0000, 0x3600_0000) => step.branch = target(5, 14),
        // The rest of that group, but for system calls, hints and barriers.
        _ if is(0x1c00_0000, 0x1400_0000) && !is(0xfe00_0000, 0xd400_0000) => return None,
        // adr
        _ if is(0x9f00_0000, 0x1000_0000) => {
            step.mention = Some(address.wrapping_add_signed(offset))
        }
        // adrp
        _ if is(0x9f00_0000, 0x9000_0000) => {
            let (page, register) =
                ((address & !0xfff).wrapping_add_signed(offset << 12), word & 31);
            if let Some(offset) = rest_of_stub(words.clone()).filter(|_| register == 16) {
                return Some(Step { slot: Some(page.wrapping_add(offset)), ..Step::default() });
            }
            let adds_to_it = |word: &u32| word & 0xffc0_03e0 == 0x9100_0000 | register << 5;
            let add = words.take(FARTHEST_PARTNER).find(adds_to_it);
            step.mention = add.map(|add| page.wrapping_add((add >> 10 & 0xfff).into()));
        }
        _ => {}
    }
    Some(step)
}

/// The offset in `ldr x17, [x16, OFFSET]; add x16, x16, OFFSET; br x17`, with which the linker's
/// stub for an import ends.
fn rest_of_stub(mut words: impl Iterator<Item = u32>) -> Option<u64> {
    let [load, add, jump] = [words.next()?, words.next()?, words.next()?];
    let is_stub =
        [load & 0xffc0_03ff, add & 0xffc0_03ff, jump] == [0xf940_0211, 0x9100_0210, 0xd61f_0220];
    is_stub.then_some(8 * u64::from(load >> 10 & 0xfff))
}
