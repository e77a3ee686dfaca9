/// What is wrong with a template. No message quotes the rendered text, which may hold a token.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error("the config template is over 1 MiB; check CNI_NETWORK_CONFIG_FILE")]
    TooLarge,
    #[error("the config template is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("the config template is not valid JSON: {0}")]
    NotJson(String),
    #[error("the config template {0}")]
    Shape(&'static str),
    #[error("__{0}__ stands outside quotes in the config template, so its value must be a number, true or false")]
    NotBare(String),
    #[error("{variable} is {name:?}; give a plain file name that ends in .conflist, .conf or .json")]
    BadName { variable: &'static str, name: String },
    #[error("CNI_CONF_NAME is {name:?}, but runtimes read this template's shape only from a {extension} file")]
    WrongExtension { name: String, extension: &'static str },
}
