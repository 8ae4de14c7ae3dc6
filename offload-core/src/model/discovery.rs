//! Takes the place of `device/platform/discovery.rs`, and finds the model's plugin.

use std::path::Path;

use plugin_abi::client;

use super::plugins::{PluginFile, Plugins};
use crate::base::sync::Once;
use crate::model::{ModelPlugin, with_loader_lock};

pub fn discover() -> Plugins {
    let file = PluginFile { path: "model".into(), is_for_gpus: false, opened: Once::new() };
    Plugins { files: vec![file], ..Plugins::default() }
}

pub fn open(_: &Path) -> anyhow::Result<client::Plugin> {
    Ok(with_loader_lock(client::Plugin::linked::<ModelPlugin>))
}
