//go:build lab && linux

package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// awsPlanTest plans with the provider's real schema and mocked responses.
const awsPlanTest = `
mock_provider "aws" {}
variables {
  region              = "eu-west-1"
  ssh_from            = "203.0.113.7/32"
  secret_file         = %[1]q
  ssh_public_key_file = "%[1]s.pub"
}
run "default_type" {
  command = plan
  assert {
    condition     = aws_instance.this.instance_type == "t3.micro" && aws_instance.this.credit_specification[0].cpu_credits == "standard"
    error_message = "Expected a t3.micro with standard CPU credits."
  }
}
run "fixed_performance_type" {
  command = plan
  variables { instance_type = " C7i-flex.Large " }
  assert {
    condition     = aws_instance.this.instance_type == "c7i-flex.large" && length(aws_instance.this.credit_specification) == 0
    error_message = "Expected a c7i-flex.large with no CPU credits."
  }
}
run "arm_type" {
  command = plan
  variables { instance_type = "t4g.micro" }
  expect_failures = [var.instance_type]
}
`

func TestAWSModuleIsValidForRealProvider(t *testing.T) {
	t.Parallel()
	// .ci/install links this name to the provider's executable.
	provider := must(filepath.EvalSymlinks(testenv.NeedProgram(t, "terraform-provider-aws")))
	root := t.TempDir()
	if err := os.CopyFS(root+"/deploy/terraform", os.DirFS(moduleRoot+"/deploy/terraform")); err != nil {
		t.Fatal(err)
	}
	// The module hashes these files.
	writeFile(t, root+"/go.mod", "", 0o600)
	writeFile(t, root+"/go.sum", "", 0o600)
	module := root + "/deploy/terraform/aws"
	writeFile(t, module+"/plan.tftest.hcl", fmt.Sprintf(awsPlanTest, newKey(t)), 0o600)

	// The machine has no route out, so the provider can reach no cloud.
	m := natlab.New(t).Site(natlab.Public).Machine()
	m.Env = []string{"TF_CLI_CONFIG_FILE=" + writeFile(t, root+"/tofurc",
		fmt.Sprintf("provider_installation {\n dev_overrides { \"hashicorp/aws\" = %q }\n}\n", filepath.Dir(provider)), 0o600)}
	for _, command := range []string{"get", "validate", "test"} {
		if status := m.Start(testenv.NeedProgram(t, "tofu"), "-chdir="+module, command, "-no-color").Wait(); status != 0 {
			t.Fatalf("tofu %s ended with status %d", command, status)
		}
	}
}
