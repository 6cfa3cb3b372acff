# One EC2 instance. docs/deploy.md is the manual.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

provider "aws" {
  region = var.region
}

locals {
  name          = "punchthrough-${var.role}-${terraform.workspace}"
  instance_type = lower(trimspace(var.instance_type))
  is_burstable  = can(regex("^t[0-9]", local.instance_type))
}

module "node" {
  source      = "../node"
  role        = var.role
  secret_file = var.secret_file
  domain      = var.domain
  relays_file = var.relays_file
  settings    = var.settings
  address     = aws_eip.this.public_ip
  machine_id  = aws_eip_association.this.instance_id
  ssh_user    = "ubuntu"
}

data "aws_ami" "ubuntu" {
  owners      = ["099720109477"] # Canonical
  most_recent = true
  filter {
    name   = "name"
    values = ["ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*"]
  }
}

resource "aws_key_pair" "this" {
  key_name   = local.name
  public_key = file(pathexpand(var.ssh_public_key_file))
}

resource "aws_instance" "this" {
  ami                    = data.aws_ami.ubuntu.id
  instance_type          = local.instance_type
  key_name               = aws_key_pair.this.key_name
  vpc_security_group_ids = [aws_security_group.this.id]
  tags                   = { Name = local.name }

  user_data                   = module.node.user_data
  user_data_replace_on_change = true

  # Standard CPU credits throttle the instance when they run out. Unlimited credits would cost more.
  dynamic "credit_specification" {
    for_each = local.is_burstable ? ["standard"] : []
    content {
      cpu_credits = credit_specification.value
    }
  }
  metadata_options {
    http_tokens = "required"
  }
  root_block_device {
    volume_type = "gp3"
    encrypted   = true
  }
  lifecycle {
    ignore_changes = [ami] # a newer image is no reason to replace a running server
  }
}

resource "aws_eip" "this" {
  domain = "vpc"
  tags   = { Name = local.name }
}

resource "aws_eip_association" "this" {
  allocation_id = aws_eip.this.id
  instance_id   = aws_instance.this.id
  depends_on    = [aws_vpc_security_group_ingress_rule.ssh]
}

resource "aws_security_group" "this" {
  name = local.name
}

resource "aws_vpc_security_group_ingress_rule" "players" {
  for_each          = module.node.ports
  security_group_id = aws_security_group.this.id
  ip_protocol       = each.value.protocol
  from_port         = each.value.port
  to_port           = each.value.port
  cidr_ipv4         = "0.0.0.0/0"
}

resource "aws_vpc_security_group_ingress_rule" "ssh" {
  security_group_id = aws_security_group.this.id
  ip_protocol       = "tcp"
  from_port         = 22
  to_port           = 22
  cidr_ipv4         = var.ssh_from
}

# With all traffic allowed out, AWS tracks no flow on the players' ports. An
# instance this small may track only so many.
resource "aws_vpc_security_group_egress_rule" "all" {
  security_group_id = aws_security_group.this.id
  ip_protocol       = "-1"
  cidr_ipv4         = "0.0.0.0/0"
}
