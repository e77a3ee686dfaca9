/// The names that an install goes by. A template that names Calico's plugins gets Calico's file names too, since
/// calico-node rewrites the kubeconfig under that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brand {
    Tortie,
    Calico,
}

impl Brand {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tortie => "tortie",
            Self::Calico => "calico",
        }
    }

    pub fn plugins(self) -> [&'static str; 2] {
        match self {
            Self::Tortie => ["tortie", "tortie-ipam"],
            Self::Calico => ["calico", "calico-ipam"],
        }
    }

    pub fn kubeconfig(self) -> String {
        format!("{}-kubeconfig", self.name())
    }

    pub fn tls_file(self, file: &str) -> String {
        format!("{}-tls/{file}", self.name())
    }

    pub fn service_account(self) -> &'static str {
        match self {
            Self::Tortie => "tortie-plugin",
            Self::Calico => "calico-cni-plugin",
        }
    }
}

pub fn is_our_plugin(name: &str) -> bool {
    [Brand::Tortie, Brand::Calico].iter().any(|brand| brand.plugins().contains(&name))
}
