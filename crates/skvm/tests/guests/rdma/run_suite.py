"""Runs rdma-core's suite in a guest, and writes each test's outcome to /tmp/outcomes."""

import pathlib
import sys
import unittest

sys.path[:0] = ["/", "/tests", "/usr/lib/python3/dist-packages"]
sys.argv[1:] = ["--dev", "skvm0", "--gid", "1"]

from args_parser import parser

parser.parse_args()

from tests.base import RDMATestCase


def add_address(case, device, port, gid):
    case.args.append([device, port, gid, *case.get_ip_mac_address("eth0")])


# The suite looks for the NIC on the RDMA device's own PCI function, and else skips rdma_cm.
RDMATestCase._get_ip_mac = add_address

# These need one maker's hardware.
FOREIGN = ("test_mlx5", "test_efa", "test_cuda")
files = sorted(path.stem for path in pathlib.Path("/tests").glob("test_*.py"))
names = [f"tests.{name}" for name in files if not name.startswith(FOREIGN)]


def cases(suite):
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


with open("/tmp/outcomes", "w", buffering=1) as outcomes:
    for case in cases(unittest.defaultTestLoader.loadTestsFromNames(names)):
        result = unittest.TestResult()
        case.run(result)
        troubles = result.errors + result.failures
        outcome = "fail" if troubles else "skip" if result.skipped else "pass"
        print(outcome, case.id().removeprefix("tests."), file=outcomes)
        for _, why in troubles + result.skipped:
            print(case.id(), why, flush=True)
