"""Install releases of Ultralytics from each era into a scratch folder, and check our conventions against each."""

import os
import subprocess
import sys
import tempfile

# The releases on both sides of each change of rules.
RELEASES = ("8.3.100", "8.3.167", "8.3.168", "8.4.36", "8.4.37", "8.4.175", "8.4.176", "8.4.190")


def main():
    failed = []
    for release in sys.argv[1:] or RELEASES:
        with tempfile.TemporaryDirectory() as folder:
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
            subprocess.run([*install, f"ultralytics=={release}", "numpy<2.4"], check=True)  # the oldest calls np.trapz
            settings = {
                "PYTHONPATH": os.pathsep.join([folder, os.environ["PYTHONPATH"]]),
                "YOLO_CONFIG_DIR": folder,
                "YOLO_VERBOSE": "false",
            }
            if subprocess.run([sys.executable, "-m", "devtools.trainer_check"], env=os.environ | settings).returncode:
                failed.append(release)
    if failed:
        sys.exit(f"These releases differ: {', '.join(failed)}")


if __name__ == "__main__":
    main()
