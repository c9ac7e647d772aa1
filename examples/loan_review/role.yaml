# yaml-language-server: $schema=../../schemas/role.json
name: risk_reviewer
initial: intake
forbidden: [pay_*]
states:
  intake:
    allowed: [get_application]
    transitions:
      - event: get_application
        to: checking
        set: {application: result.application, amount: result.amount}
  checking:
    allowed: [credit_report]
    transitions:
      - {event: credit_report, to: deciding}
  deciding:
    allowed: ["*_loan"]
    instructions: Approve if the score is 620 or more and the debt ratio is 0.45 or less. Otherwise decline.
    transitions:
      - {event: "*_loan", to: closed}
      - {event: approve_loan.rejected, to: overruled}
  overruled:
    allowed: [decline_loan]
    instructions: A credit officer refused the approval. Decline the loan.
    transitions:
      - {event: decline_loan, to: closed}
  closed:
    allowed: []
