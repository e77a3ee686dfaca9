//! What the binary is being, by the name that it was started under.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Persona {
    pub role: Role,
    pub dialect: Dialect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Interface,
    /// Another plugin makes the interface.
    Ipam,
}

/// Whose defaults a config was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Tortie,
    Calico,
}

impl Persona {
    pub fn named(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        Self {
            role: if name.ends_with("-ipam") { Role::Ipam } else { Role::Interface },
            dialect: if name.starts_with("calico") { Dialect::Calico } else { Dialect::Tortie },
        }
    }

    /// The persona that a config's `type` names, if it is one of ours.
    pub fn of_type(name: &str) -> Option<Self> {
        matches!(name, "tortie" | "tortie-ipam" | "calico" | "calico-ipam").then(|| Self::named(name))
    }

    pub fn name(self) -> &'static str {
        match (self.dialect, self.role) {
            (Dialect::Tortie, Role::Interface) => "tortie",
            (Dialect::Tortie, Role::Ipam) => "tortie-ipam",
            (Dialect::Calico, Role::Interface) => "calico",
            (Dialect::Calico, Role::Ipam) => "calico-ipam",
        }
    }
}
