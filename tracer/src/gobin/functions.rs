//! The function table (`functab` and `_func` in runtime/symtab.go and runtime2.go).

use std::collections::BTreeMap;

use super::{Architecture, Error, GoBinary, Result, same_path};

pub struct Function<'a> {
    pub name: String,
    pub architecture: Architecture,
    pub address: u64,
    pub file_offset: u64,
    pub code: &'a [u8],
    /// The size of the arguments, those in registers included. It tells signatures apart.
    pub argument_bytes: u32,
}

impl<'a> GoBinary<'a> {
    /// A function that is there and cannot be read counts too, so that its use fails.
    pub fn has_function(&self, name: &str) -> bool {
        !matches!(self.function(name), Err(Error::Missing(_)))
    }

    /// `name` is the full one, such as `net/http.(*response).Hijack`.
    pub fn function(&self, name: &str) -> Result<Function<'a>> {
        let names = self.function_names()?;
        let wanted: Vec<usize> = memchr::memmem::find_iter(names, format!("{name}\0").as_bytes())
            .map(|at| (memchr::memrchr(0, &names[..at]).map_or(0, |end| end + 1), at + name.len()))
            .filter_map(|(start, end)| same_path(&names[start..end], name).then_some(start))
            .collect();
        let mut found = (0..).zip(self.name_offsets()).filter(|(_, offset)| wanted.contains(&(**offset as usize)));
        match (found.next(), found.next()) {
            (Some((index, _)), None) => self.function_at(index, name).ok_or(Error::Damaged("the function table")),
            (None, _) => Err(Error::Missing(format!("function {name}"))),
            _ => Err(Error::Unexpected(format!("it has several functions named {name}"))),
        }
    }

    /// Every function with `part` in its name. A closure is named after each function that its maker was inlined into.
    pub fn functions_with(&self, part: &str) -> Result<Vec<Function<'a>>> {
        let names = self.function_names()?;
        let name_around = |at: usize| {
            let start = memchr::memrchr(0, &names[..at]).map_or(0, |end| end + 1);
            Some((start, &names[start..at + memchr::memchr(0, &names[at..])?]))
        };
        let wanted: BTreeMap<usize, &[u8]> = memchr::memmem::find_iter(names, part).filter_map(name_around).collect();
        (0..)
            .zip(self.name_offsets())
            .filter_map(|(index, offset)| Some((index, String::from_utf8_lossy(wanted.get(&(*offset as usize))?))))
            .map(|(index, name)| self.function_at(index, &name).ok_or(Error::Damaged("the function table")))
            .collect()
    }

    fn function_names(&self) -> Result<&'a [u8]> {
        let names = self.module.function_names;
        self.image.bytes(names.address, names.len).ok_or(Error::Damaged("the function names"))
    }

    /// Where each function's name starts among the names.
    fn name_offsets(&self) -> &[u32] {
        self.name_offsets.get_or_init(|| {
            // The last entry only marks where the text ends.
            (0..self.module.function_table.len - 1)
                .map_while(|index| self.image.u32(self.function_data(index)?, 4))
                .collect()
        })
    }

    fn function_data(&self, index: u64) -> Option<u64> {
        let offset = self.image.u32(self.module.function_table.address, index * 8 + 4)?;
        self.module.function_data.address.checked_add(offset.into())
    }

    fn function_at(&self, index: u64, name: &str) -> Option<Function<'a>> {
        let entry = |index: u64| self.image.u32(self.module.function_table.address, index * 8);
        let (start, end, data) = (entry(index)?, entry(index + 1)?, self.function_data(index)?);
        // The entry is stored twice. A probe in the wrong place would corrupt the server.
        if self.image.u32(data, 0)? != start {
            return None;
        }
        let address = self.module.text.checked_add(start.into())?;
        Some(Function {
            name: name.to_owned(),
            architecture: self.image.architecture,
            address,
            file_offset: self.image.code_offset(address)?,
            code: self.image.bytes(address, end.checked_sub(start)?.into())?,
            argument_bytes: self.image.u32(data, 8)?,
        })
    }
}
