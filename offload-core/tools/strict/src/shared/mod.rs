//! What the plugin and its kernel processes must agree on.

pub mod connection;
pub mod layout;
pub mod mailbox;
pub mod message;
