//! Sends messages and file descriptors over a socket, or the messages through a mailbox.

use std::io::{self, BufReader, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::mailbox::Mailbox;

/// What a kernel process is given: the memory file, its two sockets, its standard output and its
/// mailbox.
pub type Descriptors<T> = [T; 5];

pub struct Connection {
    socket: BufReader<UnixStream>,
    pub mailbox: Option<Mailbox>,
}

impl Connection {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket: BufReader::new(socket.into()), mailbox: None }
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let bytes = rmp_serde::to_vec(message).map_err(io::Error::other)?;
        if self.mailbox.as_mut().is_some_and(|mailbox| mailbox.put(&bytes)) {
            return Ok(());
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            rest = &rest[retry_on_intr(|| net::send(&*self, rest, SendFlags::NOSIGNAL))?..];
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let message = match self.mailbox.as_mut().and_then(Mailbox::wait) {
            Some(bytes) => rmp_serde::from_slice(bytes),
            None => rmp_serde::from_read(&mut self.socket),
        };
        self.mailbox.iter_mut().for_each(Mailbox::empty);
        message.map_err(io::Error::other)
    }

    /// The other side must have read all earlier messages.
    pub fn send_descriptors(&self, descriptors: Descriptors<BorrowedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(5))];
        let mut extra = SendAncillaryBuffer::new(&mut space);
        extra.push(SendAncillaryMessage::ScmRights(&descriptors));
        let byte = [IoSlice::new(&[0])];
        retry_on_intr(|| net::sendmsg(self, &byte, &mut extra, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    pub fn receive_descriptors(&self) -> io::Result<Descriptors<OwnedFd>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(5))];
        let mut extra = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(self, &mut [IoSliceMut::new(&mut [0])], &mut extra, RecvFlags::CMSG_CLOEXEC)?;
        let received: Vec<_> = match extra.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
            _ => Vec::new(),
        };
        received.try_into().map_err(|_| ErrorKind::UnexpectedEof.into())
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}
