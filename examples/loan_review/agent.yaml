# yaml-language-server: $schema=../../schemas/agent.json
# heptad run agent.yaml "Review L-1"    (L-2 needs a person's approval, and L-3 must be declined)
name: loan_review
model: {name: qwen3, base_url: "http://127.0.0.1:8000/v1"}
instructions: Review the loan application, record your decision, and report it.
tools: [bank.py:bank]
role: role.yaml
constraints:
  - tool == 'get_application' || args.application == role.application
output_type: bank.py:Decision
validators: [bank.py:is_recorded]
reflection:
  cases:
    - code: precondition_failed
      tool: approve_loan
      signal: retry
      strategy: other_tool
      advice: This applicant is outside the lending policy. Decline the loan.
