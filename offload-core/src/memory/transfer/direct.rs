//! Gives one copy to the driver as it is, without staging it.

use std::sync::OnceLock;

use anyhow::Result;
use plugin_abi::{Address, Direction, Transfer, client};

use super::copy_threads;
use super::piece::{Action, Piece};

/// From this size a copy on an immediate device outgrows a core's caches, and gains from more threads.
const SHARED_FROM: usize = 8 << 20;

/// For an immediate device, which any thread may call.
pub fn send_shared(queue: &client::Queue, piece: &Piece) -> Result<()> {
    if piece.size() < SHARED_FROM {
        return send_directly(queue, piece);
    }
    let failure = OnceLock::new();
    copy_threads::share(piece.span(), &|offset, size| {
        if let Err(error) = send_directly(queue, &piece.part(offset, size)) {
            let _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

#[inline(always)]
pub fn send_directly(queue: &client::Queue, piece: &Piece) -> Result<()> {
    let (device, size) = (piece.span().start, piece.size());
    let transfer = match &piece.action {
        Action::Upload(host) => Transfer::linear(Direction::ToDevice, device, *host, size),
        Action::Write(word) => {
            let word = std::ptr::from_ref(word) as Address;
            Transfer::linear(Direction::ToDevice, device, word, size)
        }
        Action::Download(host) => Transfer::linear(Direction::ToHost, *host, device, size),
        Action::Prefetch => return Ok(()),
    };
    // SAFETY: a piece is made only of memory that was vouched for.
    unsafe { send(queue, &transfer) }
}

/// # Safety
/// Both sides are valid until the queue has been waited for.
#[inline(always)]
pub unsafe fn send(queue: &client::Queue, transfer: &Transfer) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { queue.copy(transfer) }.map_err(|error| copy_failed(error, transfer))
}

#[cold]
fn copy_failed(error: plugin_abi::Error, transfer: &Transfer) -> anyhow::Error {
    let way = match transfer.direction {
        Direction::ToDevice => "to",
        Direction::ToHost => "from",
        Direction::WithinDevice => "within",
    };
    anyhow::anyhow!(
        "cannot copy {} bytes {way} the device: {error}",
        transfer.rows * transfer.width
    )
}
