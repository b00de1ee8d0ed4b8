//! From the stored versions of an object to what a record says of it: its uid, its owners and the
//! fields that changed. Only [`safe`] lets a value of an object into a record.

mod cbor;
mod compare;
mod json;
mod node;
mod protobuf;
mod reader;
mod safe;
pub mod schema;
mod version;

pub use self::node::Unknown;
use self::{
    compare::Comparison,
    node::{Encoding, Result},
    reader::Reader,
    safe::Class,
    schema::Schema,
    version::Version,
};
use crate::record::{Change, Effect, Op};

/// Whether changes come with values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Values {
    /// Those on the allow list.
    Safe,
    None,
}

#[derive(Default, PartialEq)]
struct Changes {
    list: Vec<Change>,
    /// More fields changed than are listed.
    is_cut: bool,
}

/// The versions that a write has, as they are stored but not encrypted. One that could not be had is `None`.
#[derive(Clone, Copy, Default)]
pub struct Versions<'a> {
    pub old: Option<&'a [u8]>,
    pub new: Option<&'a [u8]>,
}

pub struct Differ {
    pub schema: Schema,
    pub values: Values,
}

impl Differ {
    /// Fills in what the versions say of `effect`. After an error, what it has filled in is still true.
    pub fn describe(&self, effect: &mut Effect, versions: Versions) -> Result<()> {
        let mut reader = Reader::new(&self.schema);
        let mut read = |stored| Version::read(&mut reader, &self.schema, &effect.object, stored);
        let old = versions.old.map(&mut read);
        let new = versions.new.map(&mut read);
        let Some(latest) = (if effect.op == Op::Deleted { &old } else { &new }) else { return Ok(()) };
        let latest = latest.as_ref().map_err(|unknown| *unknown)?;

        effect.owners = latest.owners(&mut reader)?;
        effect.uid.clone_from(&latest.uid);
        effect.generation = latest.generation;
        let class = Class::of(&effect.object);
        if class == Class::Data && self.values == Values::Safe {
            effect.release_status = latest.release_status(&mut reader)?;
        }
        let Some(old) = old.as_ref().filter(|_| effect.op != Op::Created) else { return Ok(()) };
        let old = old.as_ref().map_err(|unknown| *unknown)?;
        if old.uid != latest.uid {
            return Err(Unknown::Incomparable);
        }
        effect.was_terminating = old.is_terminating;
        effect.new_generation = old.generation != latest.generation;
        if effect.op == Op::Updated {
            let (old_root, new_root) = old.root.zip(latest.root).ok_or(Unknown::UnknownType)?;
            let is_mixed = (old_root.encoding == Encoding::Protobuf) != (new_root.encoding == Encoding::Protobuf);
            if is_mixed || old.api_version != latest.api_version {
                return Err(Unknown::Incomparable);
            }
            let Changes { list, is_cut } = Comparison::run(reader, class, self.values, old_root, new_root)?;
            effect.changes = Some(list);
            effect.changes_cut = is_cut;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
