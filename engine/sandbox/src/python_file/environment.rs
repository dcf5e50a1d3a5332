//! Which Python a file belongs to, and where that keeps its packages.

use std::{
    env, fs,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use crate::LoadError;

/// `-c` would put the working folder first on the path, and these two modules are loaded before that.
const PRINT_PACKAGE_FOLDERS: &str = "import site, sys\n\
    known = [site.getusersitepackages(), *site.getsitepackages()]\n\
    print(*(folder for folder in sys.path if folder in known), sep='\\n')";

pub(super) struct Environment {
    pub python: PathBuf,
    /// A virtual environment that was only found. A sandboxed plugin's folder may be anyone's, so nothing in it is run.
    found: Option<PathBuf>,
}

impl Environment {
    /// The user's choice; or a virtual environment: beside the file, the active one, the one that this program is
    /// installed in, or in the working folder; or else `python3`.
    pub fn find(chosen: Option<&Path>, folder: &Path) -> Result<Self, LoadError> {
        if let Some(python) = chosen {
            if !python.is_file() && python.components().count() > 1 {
                let problem = format!("its setting `python` names {}, which is no program", python.display());
                return Err(LoadError::Python(problem));
            }
            return Ok(Self { python: python.to_owned(), found: None });
        }
        let beside = |folder: &Path| [".venv", "venv"].map(|name| Some(folder.join(name)));
        let own = env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
        let candidates = [beside(folder), [env::var_os("VIRTUAL_ENV").map(PathBuf::from), own], beside(Path::new(""))];
        let found = candidates.into_iter().flatten().flatten().find(|prefix| prefix.join("pyvenv.cfg").is_file());
        let found = found.and_then(|prefix| path::absolute(prefix).ok());
        Ok(Self { python: found.as_ref().map_or("python3".into(), |prefix| prefix.join("bin/python")), found })
    }

    pub fn install_command(&self) -> String {
        format!("{} -m pip install NAME", self.python.display())
    }

    /// None if there is no Python.
    pub fn package_folders(&self) -> Vec<PathBuf> {
        let mut folders: Vec<PathBuf> = match &self.found {
            Some(prefix) => {
                let versions = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
                let mut folders: Vec<_> = versions.map(|version| version.path().join("site-packages")).collect();
                // The plugin can read them, so a link must not lead to another of the user's folders.
                let inside = prefix.canonicalize().unwrap_or_else(|_| prefix.clone());
                folders.retain(|folder| folder.canonicalize().is_ok_and(|real| real.starts_with(&inside)));
                folders.sort();
                folders
            }
            None => {
                let output =
                    Command::new(&self.python).args(["-c", PRINT_PACKAGE_FOLDERS]).stdin(Stdio::null()).output();
                let printed = output.map(|output| output.stdout).unwrap_or_default();
                String::from_utf8_lossy(&printed).lines().map(PathBuf::from).collect()
            }
        };
        folders.retain(|folder| folder.is_dir());
        folders
    }
}
