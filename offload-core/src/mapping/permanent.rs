//! Mappings that no construct creates or ends: declared variables and associated pointers.

use anyhow::{Result, anyhow};

use super::claims::Marks;
use super::slot::{Label, Phase};
use super::{DataEnvironment, Stop};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::memory::DeviceMemory;
use crate::base::source::{Location, Name};
use crate::base::span::HostSpan;
use crate::base::summary::Lifetime;

impl DataEnvironment {
    /// Maps `host` on to device memory that belongs to someone else. Doing so again changes nothing.
    pub fn install(
        &mut self,
        host: HostSpan,
        device: DeviceMemory,
        lifetime: Lifetime,
        name: Name,
    ) -> Result<()> {
        self.transact(|this| {
            this.claims.clear();
            let index = this.claims.find_or_reserve(host, host.start)?;
            let mapping = &mut this.claims[index];
            if mapping.phase == Phase::Reserved {
                (mapping.phase, mapping.lifetime, mapping.device) =
                    (Phase::Mapped, lifetime, device);
                mapping.label = Label::new(name, Location::default());
            } else if (mapping.host, mapping.device, mapping.lifetime) != (host, device, lifetime) {
                return Err(Stop::Fault(anyhow!(
                    "{host} overlap the existing mapping of {}",
                    mapping.host
                )));
            }
            Ok(())
        })?;
        self.claims.release_all();
        Ok(())
    }

    /// Ends the mapping that `install` made at `host`, and returns its device address.
    pub fn uninstall(&mut self, host: HostAddress, lifetime: Lifetime) -> Result<DeviceAddress> {
        let device = self.transact(|this| {
            this.claims.clear();
            let found = this.claims.find(HostSpan::new(host, 1))?;
            let installed = |&index: &_| {
                (this.claims[index].host.start, this.claims[index].lifetime) == (host, lifetime)
            };
            let Some(index) = found.filter(installed) else {
                return Err(Stop::Fault(anyhow!("{host:#x} is not associated with device memory")));
            };
            let held = this.claims.held(index);
            if held.mapping().counts.hold > 0 && lifetime == Lifetime::Associated {
                return Err(Stop::Fault(anyhow!("{host:#x} is held by an `ompx_hold` region")));
            }
            if held.mapping().readers > 0 {
                return Err(held.blocked().into());
            }
            held.marks |= Marks::ENDING;
            Ok(held.mapping().device.start)
        })?;
        self.claims.end_marked(|_, _| Ok(())).map(|()| device)
    }

    /// Ends every mapping of host memory that is about to go, and copies nothing back.
    pub fn discard(&mut self, host: HostSpan) -> Result<()> {
        while !host.is_empty() && self.transact(|this| this.claim_to_discard(host))? {
            self.claims.end_marked(|_, storage| {
                storage.map_or(Ok(()), |storage| self.memory.release(storage))
            })?;
        }
        self.claims.release_all();
        Ok(())
    }

    fn claim_to_discard(&mut self, host: HostSpan) -> Result<bool, Stop> {
        self.claims.clear();
        let Some(index) = self.claims.find(host)? else { return Ok(false) };
        let held = self.claims.held(index);
        if held.mapping().readers > 0 {
            return Err(held.blocked().into());
        }
        held.marks |= Marks::ENDING;
        Ok(true)
    }
}
